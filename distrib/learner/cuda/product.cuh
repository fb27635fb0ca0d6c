// Matrix products on the tensor cores.
//
// Operands are FP16 and sums are FP32. FP16 has the ten mantissa bits of TF32 in half the bytes, and the
// bytes are what count: at small batches a layer takes as long as its weights take to come from L2.
//
// A matrix over the batch is stored as tiles of 8 rows by 32 columns. A warp reads a tile as one contiguous
// 512-byte load, and each lane's 16 bytes are already its right-hand fragments for two mma instructions.
// Weights are stored as the matching left-hand fragments (see `weight_fragment`). These hold other columns
// than mma's own layout says, but both operands agree, so the sum is the same, and no register is moved.

constexpr int WARPS = 8;
constexpr int THREADS = 32 * WARPS;

__device__ constexpr int tiled(int row, int column, int columns) {
    return (row / 8 * (columns / 32) + column / 32) * 256 + row % 8 * 32 + column % 32;
}

__device__ __forceinline__ void store_halves(Half* place, float4 values) {
    *reinterpret_cast<uint2*>(place) = make_uint2(to_halves(values.x, values.y), to_halves(values.z, values.w));
}

// Weights are tiles of 16 outputs by 32 inputs, each of 64 fragments: a lane's for the first mma, then for the second.
// Gives the fragment of this number from weight(output, input).
template <class Function>
__device__ __forceinline__ uint4 weight_fragment(int number, Function weight) {
    const int output = number % 32 / 4 * 2;
    const int input = number % 4 * 8 + number / 32 * 4;
    const auto pair = [&](int o, int i) {
        return to_halves(weight(output + o, input + i), weight(output + o, input + i + 1));
    };
    return make_uint4(pair(0, 0), pair(1, 0), pair(0, 2), pair(1, 2));
}

// rows[16 * ROW_TILES][INNER] times the transpose of weights[COLUMNS][INNER], by a whole block.
//
// Weights go from L2 straight to registers, as each is used by one warp only. Constructing a product starts
// those loads, so a layer's weights travel while the layer before is normalised.
template <int INNER, int COLUMNS, int ROW_TILES>
class Product {
    static constexpr int STEPS = INNER / 32;
    static constexpr int TILES = lesser(ceil_div(COLUMNS / 16, WARPS), 2);  // of 16 columns, for a warp in one pass
    static constexpr int PASSES = ceil_div(COLUMNS / 16, WARPS* TILES);
    static constexpr int AHEAD = lesser(STEPS, (ROW_TILES <= 2 ? 16 : 4) / TILES);  // steps held in registers

    const uint4* weights;
    const float* biases;
    uint4 held[AHEAD][TILES][2];
    float2 bias[TILES];

    __device__ __forceinline__ static int tile_of(int pass, int tile) {
        return (pass * TILES + tile) * WARPS + warp_index();
    }

    // A warp with no tile left repeats the last one, which is cheaper than a branch around each instruction.
    __device__ __forceinline__ static int read_tile(int pass, int tile) {
        return min(tile_of(pass, tile), COLUMNS / 16 - 1);
    }

    __device__ __forceinline__ void load_step(uint4 (&into)[TILES][2], int pass, int step) {
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile) {
            const uint4* fragments = weights + (read_tile(pass, tile) * STEPS + step) * 64 + lane_index();
            into[tile][0] = fragments[0];
            into[tile][1] = fragments[32];
        }
    }

    __device__ __forceinline__ void start(int pass) {
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile)
            bias[tile] = biases ? reinterpret_cast<const float2*>(biases)[read_tile(pass, tile) * 8 + lane_index() / 4]
                                : make_float2(0, 0);
#pragma unroll
        for (int step = 0; step < AHEAD; ++step) load_step(held[step], pass, step);
    }

   public:
    __device__ __forceinline__ Product(const Half* weights, const float* biases)
        : weights(reinterpret_cast<const uint4*>(weights)), biases(biases) {
        start(0);
    }

    static constexpr int OWN_ROWS = 4 * ROW_TILES;  // the rows that one thread has sums of
    __device__ __forceinline__ static int own_row(int index) {
        return index / 2 * 8 + lane_index() % 4 * 2 + index % 2;
    }

    // Calls store(index of own_row, column, sums, biases) for each pair of neighbouring columns.
    template <class Store>
    __device__ __forceinline__ void multiply(const Half* matrix, Store store) {
        const uint4* rows = reinterpret_cast<const uint4*>(matrix) + lane_index();
#pragma unroll 1
        for (int pass = 0; pass < PASSES; ++pass) {
            if (pass > 0) start(pass);
            float4 sums[2 * ROW_TILES][TILES] = {};
#pragma unroll 1
            for (int first = 0; first < STEPS; first += AHEAD) {
#pragma unroll
                for (int offset = 0; offset < AHEAD; ++offset) {
                    const int step = first + offset;
                    if (STEPS % AHEAD != 0 && step >= STEPS) break;
#pragma unroll
                    for (int band = 0; band < 2 * ROW_TILES; ++band) {
                        const uint4 inputs = rows[(band * STEPS + step) * 32];
#pragma unroll
                        for (int tile = 0; tile < TILES; ++tile) {
                            multiply_add(sums[band][tile], held[offset][tile][0], make_uint2(inputs.x, inputs.y));
                            multiply_add(sums[band][tile], held[offset][tile][1], make_uint2(inputs.z, inputs.w));
                        }
                    }
                    if (STEPS > AHEAD && step + AHEAD < STEPS) load_step(held[offset], pass, step + AHEAD);
                }
            }
#pragma unroll
            for (int tile = 0; tile < TILES; ++tile) {
                if (COLUMNS / 16 % (WARPS * TILES) != 0 && tile_of(pass, tile) >= COLUMNS / 16) break;
                const int column = tile_of(pass, tile) * 16 + lane_index() / 4 * 2;
#pragma unroll
                for (int band = 0; band < 2 * ROW_TILES; ++band) {
                    const float4 sum = sums[band][tile];
                    store(2 * band, column, make_float2(sum.x, sum.z), bias[tile]);
                    store(2 * band + 1, column, make_float2(sum.y, sum.w), bias[tile]);
                }
            }
        }
    }
};

// One row of a layer, spread over half a warp in runs of four columns, for LayerNorm and its gradient.
template <int COLUMNS>
struct RowPart {
    static constexpr int RUNS = ceil_div(COLUMNS, 64);
    float values[RUNS * 4];

    __device__ __forceinline__ static int column(int element) {
        return element / 4 * 64 + threadIdx.x % 16 * 4 + element % 4;
    }
    __device__ __forceinline__ static bool has(int run) { return COLUMNS % 64 == 0 || column(run * 4) < COLUMNS; }
    __device__ __forceinline__ float& operator[](int element) { return values[element]; }
    __device__ __forceinline__ float operator[](int element) const { return values[element]; }

    __device__ __forceinline__ float4 run(int index) const {
        return make_float4(values[index * 4], values[index * 4 + 1], values[index * 4 + 2], values[index * 4 + 3]);
    }

    __device__ __forceinline__ static RowPart load(const float* row) {
        RowPart part;
#pragma unroll
        for (int index = 0; index < RUNS; ++index) {
            const float4 four =
                has(index) ? *reinterpret_cast<const float4*>(row + column(index * 4)) : make_float4(0, 0, 0, 0);
            part[index * 4] = four.x;
            part[index * 4 + 1] = four.y;
            part[index * 4 + 2] = four.z;
            part[index * 4 + 3] = four.w;
        }
        return part;
    }

    template <class Function>
    __device__ __forceinline__ static RowPart of(Function element_at) {
        RowPart part;
#pragma unroll
        for (int element = 0; element < RUNS * 4; ++element) part[element] = element_at(element);
        return part;
    }

    template <class Function>
    __device__ __forceinline__ static float sum(Function term) {
        float sums[4] = {};
#pragma unroll
        for (int element = 0; element < RUNS * 4; ++element) sums[element % 4] += term(element);
        return lanes_sum<16>((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }

    __device__ __forceinline__ void store(float* row) const {
#pragma unroll
        for (int index = 0; index < RUNS; ++index)
            if (has(index)) *reinterpret_cast<float4*>(row + column(index * 4)) = run(index);
    }

    __device__ __forceinline__ void store_tiled(Half* matrix, int row) const {
#pragma unroll
        for (int index = 0; index < RUNS; ++index)
            if (has(index)) store_halves(matrix + tiled(row, column(index * 4), COLUMNS), run(index));
    }
};
