// Sums each parameter's gradient over the batch. A block takes a 32 x 32 tile of one tensor, and its warps
// split the rows. A vector is the same product with ones on the left, so one kernel serves them all.

constexpr HalfPair ONES = 0x3c003c00;
constexpr int TILE_PARTS = 32 / WARPS;  // a thread's elements of a tile: rows warp, warp + WARPS, ... of column `lane`

// A lane's 16 bytes of a stored tile are its part of four 8 x 8 matrices. Row r of the transpose of matrix m is this
// column.
__device__ __forceinline__ int column_of(int matrix, int row) { return row / 2 * 8 + matrix * 2 + row % 2; }

struct Transposed {
    HalfPair matrices[4];
    __device__ __forceinline__ explicit Transposed(uint4 tile)
        : matrices{transposed(tile.x), transposed(tile.y), transposed(tile.z), transposed(tile.w)} {}
};

// The sum of a value over the block, in a fixed order.
__device__ __forceinline__ float block_sum(float value) {
    __shared__ float warp_sums[WARPS];
    value = lanes_sum(value);
    if (lane_index() == 0) warp_sums[warp_index()] = value;
    __syncthreads();
    return lanes_sum<WARPS>(warp_sums[threadIdx.x % WARPS]);
}

__shared__ float warp_tiles[WARPS][32][33];  // shared by all instances of the template below

// left^T x right over BANDS of 16 rows, by a whole block. Each operand is a function from the number of
// eight rows to this lane's part of them, as product.cuh lays a tile out.
template <int BANDS, class Left, class Right>
__device__ __forceinline__ void tile_product(Left left, Right right, float (&totals)[TILE_PARTS]) {
    constexpr int TOGETHER = lesser(ceil_div(BANDS, WARPS), 4);  // bands whose loads are in flight at once
    float4 sums[2][4] = {};
#pragma unroll 2
    for (int first = warp_index(); first < BANDS; first += WARPS * TOGETHER) {
        uint4 lefts[TOGETHER][2], rights[TOGETHER][2];
#pragma unroll
        for (int i = 0; i < 2 * TOGETHER; ++i) {
            const int band = first + i / 2 * WARPS;
            const int eighth = 2 * band + i % 2;
            lefts[i / 2][i % 2] = band < BANDS ? left(eighth) : make_uint4(0, 0, 0, 0);
            rights[i / 2][i % 2] = band < BANDS ? right(eighth) : make_uint4(0, 0, 0, 0);
        }
#pragma unroll
        for (int i = 0; i < TOGETHER; ++i) {
            const Transposed early_left(lefts[i][0]), late_left(lefts[i][1]), early_right(rights[i][0]),
                late_right(rights[i][1]);
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                const HalfPair *early = early_left.matrices + 2 * half, *late = late_left.matrices + 2 * half;
#pragma unroll
                for (int matrix = 0; matrix < 4; ++matrix)
                    multiply_add(
                        sums[half][matrix], make_uint4(early[0], early[1], late[0], late[1]),
                        make_uint2(early_right.matrices[matrix], late_right.matrices[matrix]));
            }
        }
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        const int half = i / 4;
        const int matrix = i % 4;
        const int column = column_of(matrix, lane_index() % 4 * 2);
        float* upper = warp_tiles[warp_index()][column_of(2 * half, lane_index() / 4)] + column;
        float* lower = warp_tiles[warp_index()][column_of(2 * half + 1, lane_index() / 4)] + column;
        upper[0] = sums[half][matrix].x;
        upper[1] = sums[half][matrix].y;
        lower[0] = sums[half][matrix].z;
        lower[1] = sums[half][matrix].w;
    }
    __syncthreads();
#pragma unroll
    for (int part = 0; part < TILE_PARTS; ++part) {
        totals[part] = 0;
#pragma unroll
        for (int warp = 0; warp < WARPS; ++warp)
            totals[part] += warp_tiles[warp][part * WARPS + warp_index()][lane_index()];
    }
}

__device__ __forceinline__ int flat_index(const Tile& tile, int part) {
    const int row = part * WARPS + warp_index();
    return row < tile.rows && lane_index() < tile.columns ? tile.flat + row * tile.flat_columns + lane_index() : -1;
}

extern "C" __global__ __launch_bounds__(THREADS, 2) void gradients(
    const Tile* __restrict__ tiles, Saved saved, const float4* convolution_parts, float* gradient,
    float* tile_squares) {
    const Tile tile = tiles[blockIdx.x];
    take_turn();
    float totals[TILE_PARTS] = {};
    if (CONVOLUTION_DEPTH > 0 && tile.splits > 0) {
#pragma unroll 8
        for (int split = 0; split < tile.splits; ++split) {
            const float4 part = convolution_parts[(tile.right + split) * THREADS + threadIdx.x];
            totals[0] += part.x;
            totals[1] += part.y;
            totals[2] += part.z;
            totals[3] += part.w;
        }
    } else {
        const uint4* left = reinterpret_cast<const uint4*>(saved.halves + max(tile.left, 0)) + lane_index();
        const uint4* right = reinterpret_cast<const uint4*>(saved.halves + tile.right) + lane_index();
        tile_product<ROWS / 16>(
            [&](int eighth) {
                return tile.left >= 0 ? left[eighth * tile.left_columns] : make_uint4(ONES, ONES, ONES, ONES);
            },
            [&](int eighth) { return right[eighth * tile.right_columns]; }, totals);
    }

    float squares = 0;
#pragma unroll
    for (int part = 0; part < TILE_PARTS; ++part) {
        const float total = totals[part] * (1 / LOSS_SCALE);
        if (const int i = flat_index(tile, part); i >= 0) {
            gradient[i] = total;
            squares += total * total;
        }
    }
    squares = block_sum(squares);
    if (threadIdx.x == 0) tile_squares[blockIdx.x] = squares;
}
