// The two gates of model/gates.py, for actors/gpu/chooser.cu. Half a warp takes an environment.

using Forecast = Spread<FORECAST_BINS, 16>;

// 1 for each action that adds no exposure, or adds it on a side where the confidence and the forward-return gate are
// open.
__device__ __forceinline__ Options through_gates(const float* logits, float position, const float* isv) {
    const Options pi = softmax(Options::load(logits + ACTIONS * ATOMS + FORECAST_BINS, -INFINITE));
    const Forecast forecast = softmax(Forecast::load(logits + ACTIONS * ATOMS, -INFINITE));
    const bool warming_up = truncf(isv[at::update_step]) < truncf(isv[at::gate_warmup]);
    const auto is_open = [&](int side, unsigned moves, float threshold) {
        const float confidence =
            Options::sum([&](int part, int action) { return side * (action - ACTIONS / 2) > 0 ? pi[part] : 0; });
        const float chance = Forecast::sum([&](int part, int bin) { return moves >> bin & 1 ? forecast[part] : 0; });
        return warming_up || (confidence >= isv[at::gate_threshold] && chance >= threshold);
    };
    const bool may_buy = is_open(1, RISES, isv[at::gate_long]);
    const bool may_sell = is_open(-1, FALLS, isv[at::gate_short]);
    return Options::of(
        [&](int action) {
            const int wanted = action - ACTIONS / 2;
            return float((may_buy || wanted <= fmaxf(position, 0)) && (may_sell || -wanted <= fmaxf(-position, 0)));
        },
        0);
}
