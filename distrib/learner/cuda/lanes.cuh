// Reductions within a warp. Their order is fixed, so results repeat bit for bit.

constexpr unsigned ALL_LANES = 0xffffffff;

#define INFINITE __int_as_float(0x7f800000)
#define NOT_A_NUMBER __int_as_float(0x7fffffff)

__device__ constexpr int ceil_div(int count, int size) { return (count + size - 1) / size; }
__device__ constexpr int lesser(int first, int second) { return first < second ? first : second; }

__device__ __forceinline__ int lane_index() { return threadIdx.x % 32; }
__device__ __forceinline__ int warp_index() { return threadIdx.x / 32; }
__device__ __forceinline__ int warp_in_grid() { return blockIdx.x * (blockDim.x / 32) + warp_index(); }

template <class Number>
__device__ __forceinline__ Number clamped(Number value, Number low, Number high) {
    return fmax(low, fmin(value, high));
}

// Sums over each aligned group of LANES lanes. Every lane of the warp must call it, and each gets its group's sum.
template <int LANES = 32, class Number>
__device__ __forceinline__ Number lanes_sum(Number value) {
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

template <int LANES = 32>
__device__ __forceinline__ float lanes_max(float value) {
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

// A vector of SIZE floats spread over LANES lanes: lane l holds the elements l, l + LANES, ...
template <int SIZE, int LANES = 32>
struct Spread {
    static constexpr int PARTS = ceil_div(SIZE, LANES);
    float parts[PARTS];

    __device__ __forceinline__ static int index(int part) { return part * LANES + threadIdx.x % LANES; }

    // Builds the vector whose element i is element_at(i). Places past the end hold `padding`.
    template <class Function>
    __device__ __forceinline__ static Spread of(Function element_at, float padding) {
        Spread vector;
#pragma unroll
        for (int part = 0; part < PARTS; ++part)
            vector.parts[part] = index(part) < SIZE ? element_at(index(part)) : padding;
        return vector;
    }

    __device__ __forceinline__ static Spread load(const float* elements, float padding) {
        return of([&](int i) { return elements[i]; }, padding);
    }

    // Calls visit(part, index) for each element that this lane holds.
    template <class Function>
    __device__ __forceinline__ static void each(Function visit) {
#pragma unroll
        for (int part = 0; part < PARTS; ++part)
            if (index(part) < SIZE) visit(part, index(part));
    }

    // The sum of term(part, index) over the whole vector.
    template <class Function>
    __device__ __forceinline__ static float sum(Function term) {
        float total = 0;
        each([&](int part, int i) { total += term(part, i); });
        return lanes_sum<LANES>(total);
    }

    __device__ __forceinline__ float largest() const {
        float most = parts[0];
#pragma unroll
        for (int part = 1; part < PARTS; ++part) most = fmaxf(most, parts[part]);
        return lanes_max<LANES>(most);
    }

    __device__ __forceinline__ float& operator[](int part) { return parts[part]; }
    __device__ __forceinline__ float operator[](int part) const { return parts[part]; }
};
