// Carries the losses back through the torso. As in the forward pass, a block takes a few rows through every layer.
//
// The transposed copy of the head holds zeros for the policy's columns: that is the stop-gradient.

constexpr int BACKWARD_ROWS = 16 * BACKWARD_ROW_TILES;

template <int LAYER>  // from the deltas of the layer above to those at this layer's output
using BackwardProduct = Product<LAYERS[LAYER + 1].columns, LAYERS[LAYER].columns, BACKWARD_ROW_TILES>;

template <int LAYER>
__device__ __forceinline__ auto start_backward(const Half* transposed_weights) {
    if constexpr (LAYER >= 0) return BackwardProduct<LAYER>(transposed_weights + LAYERS[LAYER + 1].weights, nullptr);
    else return nullptr;
}

template <int LAYER>
__device__ __forceinline__ void backward_from(
    BackwardProduct<LAYER>& product, const Half* above, Packed online, const Half* transposed_weights, Saved saved,
    float* sums, Half* deltas) {
    constexpr Layer layer = LAYERS[LAYER];
    using Part = RowPart<layer.columns>;
    const int first_row = blockIdx.x * BACKWARD_ROWS + threadIdx.x / 16;

    // Loads return in order, so these go before the next layer's weights.
    const Part gain = Part::load(online.vectors + layer.vectors + layer.columns);
    const Part shift = Part::load(online.vectors + layer.vectors + 2 * layer.columns);
    Part all_normalised[BACKWARD_ROW_TILES];
    float inverse_spreads[BACKWARD_ROW_TILES], input_scales[BACKWARD_ROW_TILES];
#pragma unroll
    for (int band = 0; band < BACKWARD_ROW_TILES; ++band) {
        const int row = first_row + 16 * band;
        all_normalised[band] = Part::load(saved.floats + layer.normalised + row * layer.columns);
        inverse_spreads[band] = saved.floats[layer.inverse_spread + row];
        input_scales[band] = saved.floats[SAVED_INPUT_SCALES + row];
    }
    if constexpr (LAYER == DEPTH - 1) take_turn();  // with the loads so far on their way
    product.multiply(above, [&](int own, int column, float2 pair, float2) {
        *reinterpret_cast<float2*>(sums + product.own_row(own) * SUMS_STRIDE + column) = pair;
    });
    [[maybe_unused]] auto next = start_backward<LAYER - 1>(transposed_weights);
    __syncthreads();

#pragma unroll
    for (int band = 0; band < BACKWARD_ROW_TILES; ++band) {
        const int block_row = threadIdx.x / 16 + 16 * band;
        const int row = first_row + 16 * band;
        const Part& normalised = all_normalised[band];
        const Part arriving = Part::load(sums + block_row * SUMS_STRIDE);
        const Part after_norm =
            Part::of([&](int i) { return normalised[i] * gain[i] + shift[i] > 0 ? arriving[i] : 0; });
        const float mean = Part::sum([&](int i) { return after_norm[i] * gain[i]; }) * (1.f / layer.width);
        const float along =
            Part::sum([&](int i) { return after_norm[i] * gain[i] * normalised[i]; }) * (1.f / layer.width);
        const Part before_norm = Part::of(
            [&](int i) { return (after_norm[i] * gain[i] - mean - normalised[i] * along) * inverse_spreads[band]; });
        if constexpr (LAYER > 0) before_norm.store_tiled(deltas, block_row);
        else
            Part::of([&](int i) {
                return before_norm[i] * input_scales[band];
            }).store_tiled(saved.halves + SAVED_SCALED_DELTAS, row);
        before_norm.store_tiled(saved.halves + layer.before_norm, row);
        after_norm.store_tiled(saved.halves + layer.after_norm, row);
        Part::of([&](int i) {
            return after_norm[i] * normalised[i];
        }).store_tiled(saved.halves + layer.gain_terms, row);
    }
    if constexpr (LAYER > 0) {
        __syncthreads();
        backward_from<LAYER - 1>(next, deltas, online, transposed_weights, saved, sums, deltas);
    }
}

extern "C" __global__ __launch_bounds__(THREADS) void backward(
    Packed online, const Half* transposed_weights, Saved saved) {
    DYNAMIC_SHARED(shared);
    auto product = start_backward<DEPTH - 1>(transposed_weights);
    const Half* head_deltas =
        saved.halves + LAYERS[DEPTH].before_norm + size_t(blockIdx.x) * BACKWARD_ROWS * OUTPUT_COLUMNS;
    Half* deltas = reinterpret_cast<Half*>(shared + sizeof(float) * BACKWARD_ROWS * SUMS_STRIDE);
    backward_from<DEPTH - 1>(
        product, head_deltas, online, transposed_weights, saved, reinterpret_cast<float*>(shared), deltas);
}
