// The MLP's first product, if it has many inputs, as after convolutions. A block of `forward` would read all its
// weights and wait for each input in turn. Here a block takes 32 rows by 32 columns of one pass, and its warps split
// the inputs.

extern "C" __global__ __launch_bounds__(THREADS, 2) void first_layer(
    Packed online, Packed target, const Half* inputs, const float* input_scales, Saved saved, float* first_sums) {
    constexpr Layer layer = LAYERS[0];
    constexpr int STEPS = layer.inner / 32;
    constexpr int ACROSS = layer.columns / 32;
    constexpr int DOWN = ceil_div(ROWS, 32);
    constexpr int TOGETHER = 2;  // steps whose loads are in flight at once
    alignas(16) __shared__ float parts[WARPS][32][36];
    const int pass = blockIdx.x / (ACROSS * DOWN);
    const int first_row = blockIdx.x / ACROSS % DOWN * 32;
    const int across = blockIdx.x % ACROSS;
    const int lane = lane_index();
    const Packed network = pass == TARGET ? target : online;
    const uint4* weights = reinterpret_cast<const uint4*>(network.weights + layer.weights) + lane;
    const uint4* rows = reinterpret_cast<const uint4*>(inputs_of(pass, inputs)) + lane;
    // The inputs are kept for the gradient, so that the next batch can be drawn meanwhile.
    const bool keeps = pass == NOW && saved.halves;
    uint4* kept = reinterpret_cast<uint4*>(saved.halves + layer.input) + lane;
    const auto place_of = [&](int band, int step) {
        return (min(first_row / 8 + band, ROWS / 8 - 1) * STEPS + step) * 32;
    };
    take_turn();

    float4 sums[4][2] = {};
#pragma unroll 1
    for (int first = warp_index(); first < STEPS; first += WARPS * TOGETHER) {
        uint4 bands[TOGETHER][4], fragments[TOGETHER][4];
#pragma unroll
        for (int i = 0; i < 4 * TOGETHER; ++i) {
            const int step = min(first + i / 4 * WARPS, STEPS - 1);
            bands[i / 4][i % 4] = rows[place_of(i % 4, step)];
            fragments[i / 4][i % 4] = weights[((2 * across + i % 4 / 2) * STEPS + step) * 64 + i % 2 * 32];
        }
#pragma unroll
        for (int i = 0; i < TOGETHER; ++i) {
            const int step = first + i * WARPS;
            if (step >= STEPS) break;
#pragma unroll
            for (int band = 0; band < 4; ++band) {
                const uint4 eight = bands[i][band];
                if (keeps && step % ACROSS == across && first_row + 8 * band < ROWS) kept[place_of(band, step)] = eight;
#pragma unroll
                for (int tile = 0; tile < 2; ++tile) {
                    multiply_add(sums[band][tile], fragments[i][2 * tile], make_uint2(eight.x, eight.y));
                    multiply_add(sums[band][tile], fragments[i][2 * tile + 1], make_uint2(eight.z, eight.w));
                }
            }
        }
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        const float4 sum = sums[i / 2][i % 2];
        const int row = i / 2 * 8 + lane % 4 * 2;
        const int column = i % 2 * 16 + lane / 4 * 2;
        *reinterpret_cast<float2*>(&parts[warp_index()][row][column]) = make_float2(sum.x, sum.z);
        *reinterpret_cast<float2*>(&parts[warp_index()][row + 1][column]) = make_float2(sum.y, sum.w);
    }
    const float bias = network.vectors[layer.vectors + 32 * across + lane];
    float scales[32 / WARPS];
#pragma unroll
    for (int part = 0; part < 32 / WARPS; ++part)
        scales[part] = input_scales[min(pass, 1) * ROWS + min(first_row + part * WARPS + warp_index(), ROWS - 1)];
    __syncthreads();

#pragma unroll
    for (int part = 0; part < 32 / WARPS; ++part) {
        const int row = part * WARPS + warp_index();
        float total = 0;
#pragma unroll
        for (int warp = 0; warp < WARPS; ++warp) total += parts[warp][row][lane];
        if (first_row + row < ROWS)
            first_sums[(pass * ROWS + first_row + row) * layer.columns + 32 * across + lane] =
                total * scales[part] + bias;
    }
}
