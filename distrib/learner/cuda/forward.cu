// The three forward passes, side by side in one launch. A block takes a few rows through every layer, with
// the activations in shared memory, and ends with their expected values.

constexpr int FORWARD_ROWS = 16 * FORWARD_ROW_TILES;
// With a large batch, two blocks share a multiprocessor, so that one multiplies while the other waits.
constexpr int FORWARD_BLOCKS_TOGETHER = FORWARD_ROW_TILES > 2 ? 2 : 1;
constexpr int OUTPUT_COLUMNS = LAYERS[DEPTH].columns;

template <int LAYER>
using ForwardProduct = Product<LAYERS[LAYER].inner, LAYERS[LAYER].columns, FORWARD_ROW_TILES>;

template <int LAYER>
__device__ __forceinline__ auto start_forward(Packed network) {
    constexpr Layer layer = LAYERS[LAYER];
    if constexpr (LAYER == 0 && MANY_INPUTS) return nullptr;  // `first_layer` has made its sums
    else return ForwardProduct<LAYER>(network.weights + layer.weights, network.vectors + layer.vectors);
}

// What one block of a forward pass works on. Pointers are to its first row.
struct ForwardBlock {
    Packed network;
    const Half* inputs;
    const float* input_scales;
    const float* first_sums;
    float* sums;        // shared: [FORWARD_ROWS][SUMS_STRIDE]
    Half* activations;  // shared
    float* logits;      // global, or null if the caller reads them from `sums` alone
    Saved saved;        // null pointers, unless a backward pass follows
    int first_row;
};

template <int LAYER, class Started>
__device__ __forceinline__ void forward_from(Started& product, const ForwardBlock& block) {
    constexpr Layer layer = LAYERS[LAYER];
    if constexpr (LAYER == DEPTH) {
        product.multiply(block.activations, [&](int own, int column, float2 sums, float2 bias) {
            const int row = product.own_row(own);
            const float2 logits = make_float2(sums.x + bias.x, sums.y + bias.y);
            if (LOGITS_FIT_SHARED) *reinterpret_cast<float2*>(block.sums + row * SUMS_STRIDE + column) = logits;
            if (block.logits) *reinterpret_cast<float2*>(block.logits + row * OUTPUT_COLUMNS + column) = logits;
        });
        __syncthreads();
    } else {
        using Part = RowPart<layer.columns>;
        // Loads return in order, so these go before the next layer's weights.
        const Part gain = Part::load(block.network.vectors + layer.vectors + layer.columns);
        const Part shift = Part::load(block.network.vectors + layer.vectors + 2 * layer.columns);
        constexpr bool IS_SUMMED = LAYER == 0 && MANY_INPUTS;
        if constexpr (!IS_SUMMED) {
            float scales[Started::OWN_ROWS];
#pragma unroll
            for (int own = 0; own < Started::OWN_ROWS; ++own)
                scales[own] = LAYER == 0 ? block.input_scales[product.own_row(own)] : 1;
            product.multiply(
                LAYER == 0 ? block.inputs : block.activations, [&](int own, int column, float2 sums, float2 bias) {
                    float* place = block.sums + product.own_row(own) * SUMS_STRIDE + column;
                    *reinterpret_cast<float2*>(place) =
                        make_float2(sums.x * scales[own] + bias.x, sums.y * scales[own] + bias.y);
                });
        }
        auto next = start_forward<LAYER + 1>(block.network);
        __syncthreads();

#pragma unroll 1
        for (int row = threadIdx.x / 16; row < FORWARD_ROWS; row += 16) {
            const Part sums =
                Part::load(IS_SUMMED ? block.first_sums + row * layer.columns : block.sums + row * SUMS_STRIDE);
            const float mean = Part::sum([&](int i) { return sums[i]; }) * (1.f / layer.width);
            const Part centred = Part::of(
                [&](int i) { return layer.width % 64 == 0 || Part::column(i) < layer.width ? sums[i] - mean : 0; });
            const float variance = Part::sum([&](int i) { return centred[i] * centred[i]; }) * (1.f / layer.width);
            // A row that overflowed goes on as NaN, so that the loss leaves it out. It is saved as zeros, as 0 * NaN is
            // NaN.
            const bool sound = isfinite(variance);
            const float inverse_spread = rsqrtf(variance + NORM_EPSILON);
            const Part normalised = Part::of([&](int i) { return sound ? centred[i] * inverse_spread : 0; });
            const Part output = Part::of([&](int i) { return fmaxf(normalised[i] * gain[i] + shift[i], 0); });
            Part::of([&](int i) { return sound ? output[i] : NOT_A_NUMBER; }).store_tiled(block.activations, row);
            if (block.saved.halves) {
                const int batch_row = block.first_row + row;
                output.store_tiled(block.saved.halves + LAYERS[LAYER + 1].input, batch_row);
                normalised.store(block.saved.floats + layer.normalised + batch_row * layer.columns);
                if (threadIdx.x % 16 == 0)
                    block.saved.floats[layer.inverse_spread + batch_row] = sound ? inverse_spread : 0;
            }
        }
        __syncthreads();
        forward_from<LAYER + 1>(next, block);
    }
}

enum Pass { NOW, NEXT, TARGET };

// The two passes at the return's end share their inputs, unless each has features of its own.
__device__ __forceinline__ const Half* inputs_of(int pass, const Half* inputs) {
    return inputs + size_t(FEATURES ? pass : min(pass, 1)) * ROWS * LAYERS[0].inner;
}

extern "C" __global__ __launch_bounds__(THREADS, FORWARD_BLOCKS_TOGETHER) void forward(
    Packed online, Packed target, const Row* batch, const Half* inputs, const float* input_scales,
    const float* first_sums, const float* isv, Saved saved, float* logits, float* values, Shares* shares) {
    DYNAMIC_SHARED(shared);
    __shared__ Shares half_warp_shares[16];
    const int pass = blockIdx.x % 3;
    const int tile = blockIdx.x / 3;
    const int first_row = tile * FORWARD_ROWS;
    const int input_row = (pass == NOW ? 0 : ROWS) + first_row;
    const ForwardBlock block = {
        pass == TARGET ? target : online,
        inputs_of(pass, inputs) + size_t(first_row) * LAYERS[0].inner,
        input_scales + input_row,
        first_sums + size_t(pass * ROWS + first_row) * LAYERS[0].columns,
        reinterpret_cast<float*>(shared),
        reinterpret_cast<Half*>(shared + sizeof(float) * FORWARD_ROWS * SUMS_STRIDE),
        pass == NEXT && LOGITS_FIT_SHARED ? nullptr : logits + size_t(pass * ROWS + first_row) * OUTPUT_COLUMNS,
        pass == NOW ? saved : Saved{},
        first_row,
    };
    take_turn();
    auto first_product = start_forward<0>(block.network);
    const Support support(isv);
    forward_from<0>(first_product, block);

    if (pass == TARGET) {
        // This pass has least to do. It keeps the inputs for the gradient, so that the next batch can be drawn
        // meanwhile.
        const uint4* from = reinterpret_cast<const uint4*>(inputs + size_t(first_row) * LAYERS[0].inner);
        uint4* to = reinterpret_cast<uint4*>(saved.halves + LAYERS[0].input + size_t(first_row) * LAYERS[0].inner);
        if constexpr (!MANY_INPUTS)
            for (int i = threadIdx.x; i < FORWARD_ROWS * LAYERS[0].inner / 8; i += THREADS) to[i] = from[i];
        if (threadIdx.x < FORWARD_ROWS)
            saved.floats[SAVED_INPUT_SCALES + first_row + threadIdx.x] = input_scales[first_row + threadIdx.x];
        return;
    }

    Shares sums = {};
#pragma unroll 1
    for (int row = threadIdx.x / 16; row < FORWARD_ROWS; row += 16) {
        const Row& drawn = batch[first_row + row];
        const bool valid = drawn.valid;
        const float importance = drawn.importance;
        const float* row_logits =
            LOGITS_FIT_SHARED ? block.sums + row * SUMS_STRIDE : block.logits + row * OUTPUT_COLUMNS;
        const float gap =
            row_values(row_logits, drawn.legal[0], support, values + (pass * ROWS + first_row + row) * ACTIONS);
        sums.importance += importance;
        sums.valid_rows += valid;
        sums.fresh_rows += valid && first_row + row >= PRIORITIZED_ROWS;
        if (valid && isfinite(gap)) {
            sums.gap += gap;
            sums.gap_rows += 1;
        }
    }
    if (pass != NOW) return;
    if (threadIdx.x % 16 == 0) half_warp_shares[threadIdx.x / 16] = sums;
    __syncthreads();
    if (threadIdx.x < sizeof(Shares) / sizeof(float)) {
        float total = 0;
#pragma unroll
        for (const Shares& part : half_warp_shares) total += reinterpret_cast<const float*>(&part)[threadIdx.x];
        reinterpret_cast<float*>(shares + tile)[threadIdx.x] = total;
    }
}
