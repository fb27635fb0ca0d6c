// Means over the dimensions of an action. A warp takes a row, or if there are several dimensions, a block does, and
// its warps share those.

__device__ __forceinline__ void sync_row() {
    if constexpr (ROW_WARPS > 1) __syncthreads();
    else __syncwarp();
}

// The first of the dimensions that this warp takes.
__device__ __forceinline__ int own_dimension() { return DIMENSIONS == 1 ? 0 : warp_index(); }

__device__ __forceinline__ Dimension columns_of(int dimension) {
    if constexpr (DIMENSIONS == 1) return {0, ACTIONS, ANY_ORDERED};
    else return CHOICES[dimension];
}

// The mean over all dimensions of visit(read(dimension)), which is a struct of floats. Every thread of the row's warps
// must call it. `own` is read(own_dimension()): the caller reads that early, together with its other loads.
template <class Reading, class Read, class Visit>
__device__ __forceinline__ auto mean_of_dimensions(const Reading& own, Read read, Visit visit) {
    auto mean = visit(own);
    if constexpr (DIMENSIONS > 1) {
        constexpr int FLOATS = sizeof(mean) / sizeof(float);
        float sums[FLOATS], terms[FLOATS];
        memcpy(sums, &mean, sizeof(mean));
        for (int dimension = own_dimension() + ROW_WARPS; dimension < DIMENSIONS; dimension += ROW_WARPS) {
            const auto other = visit(read(dimension));
            memcpy(terms, &other, sizeof(mean));
#pragma unroll
            for (int place = 0; place < FLOATS; ++place) sums[place] += terms[place];
        }
        __shared__ float parts[FLOATS][ROW_WARPS][32];
#pragma unroll
        for (int place = 0; place < FLOATS; ++place) parts[place][warp_index()][lane_index()] = sums[place];
        __syncthreads();
#pragma unroll
        for (int place = 0; place < FLOATS; ++place) {
            float sum = 0;
#pragma unroll
            for (int warp = 0; warp < ROW_WARPS; ++warp) sum += parts[place][warp][lane_index()];
            sums[place] = sum * (1.f / DIMENSIONS);
        }
        memcpy(&mean, sums, sizeof(mean));
    }
    return mean;
}
