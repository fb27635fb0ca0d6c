// The learner's forward pass, and then the gates and the choice of an action, as in model/gates.py, model/acting.py
// and actors/wandering.py. Half a warp takes an environment, and its lanes take the actions.

using Options = Spread<ACTIONS, 16>;
using Forecast = Spread<FORECAST_BINS, 16>;

__device__ __forceinline__ float uniform(unsigned long long bits) {
    return (unsigned(bits >> 41) + 0.5f) * 0x1p-23f;
}  // the result is never 0 or 1

// The first allowed action with the highest score. It is allowed even when no score is a number.
template <class Function>
__device__ __forceinline__ int pick(const Options& allowed, Function score) {
    Options scores = Options::of([](int) { return -INFINITE; }, -INFINITE);
    Options::each(
        [&](int part, int action) { scores[part] = allowed[part] ? fmaxf(score(part, action), -3e38f) : -INFINITE; });
    const float most = scores.largest();
    float first = -ACTIONS;
    Options::each([&](int part, int action) { first = scores[part] == most ? fmaxf(first, -action) : first; });
    return -lanes_max<16>(first);
}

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

// An action's expected value, and the atom at which its distribution reaches `level`.
__device__ __forceinline__ float2 value_and_draw(const float* logits, Support support, float level) {
    float most = -INFINITE;
    float total = 0;
    float value = 0;
    float below = 0;
    for (int atom = 0; atom < ATOMS; ++atom) most = fmaxf(most, logits[atom]);
    for (int atom = 0; atom < ATOMS; ++atom) {
        const float mass = __expf(logits[atom] - most);
        total += mass;
        value += mass * support(atom);
    }
    int drawn = 0;
    for (int atom = 0; atom < ATOMS - 1; ++atom) drawn += (below += __expf(logits[atom] - most)) <= level * total;
    return make_float2(value / total, support(drawn));
}

extern "C" __global__ __launch_bounds__(THREADS) void choose(
    Packed network, const Half* inputs, const float* input_scales, const float* isv, const float* start_chances,
    unsigned long long seed, float* logits, Player* players, Sums* sums, Page* pages) {
    DYNAMIC_SHARED(shared);
    const int first_row = blockIdx.x * FORWARD_ROWS;
    const ForwardBlock block = {
        network,
        inputs + size_t(first_row) * LAYERS[0].inner,
        input_scales + first_row,
        reinterpret_cast<float*>(shared),
        reinterpret_cast<Half*>(shared + sizeof(float) * FORWARD_ROWS * SUMS_STRIDE),
        LOGITS_FIT_SHARED ? nullptr : logits + size_t(first_row) * OUTPUT_COLUMNS,
        Saved{},
        first_row,
    };
    auto first_product = start_forward<0>(network);
    const Support support(isv);
    forward_from<0>(first_product, block);

#pragma unroll 1
    for (int row = threadIdx.x / 16; row < FORWARD_ROWS; row += 16) {
        const int env = first_row + row;  // rows past the last have a player and a page to read, and write nothing
        const Player player = players[env];
        Page& page = page_of(pages, player, min(env, BATCH - 1));
        const int step = step_of(player);
        const float* outputs = LOGITS_FIT_SHARED ? block.sums + row * SUMS_STRIDE : block.logits + row * OUTPUT_COLUMNS;
        const auto random = [&](int action, int stream) {
            return uniform(bits_for(seed, player, env, action, stream));
        };
        const Options allowed = through_gates(outputs, page.observations[step][feature::position], isv);

        Options values = {}, draws = {};
        Options::each([&](int part, int action) {
            const float2 both = value_and_draw(outputs + action * ATOMS, support, random(action, ATOM_LEVEL));
            values[part] = both.x;
            draws[part] = both.y;
        });
        const int best = pick(allowed, [&](int part, int) { return values[part]; });
        const int drawn =
            pick(allowed, [&](int part, int) { return values[part] + isv[at::kappa] * (draws[part] - values[part]); });

        Options log_pi = Options::load(outputs + ACTIONS * ATOMS + FORECAST_BINS, -INFINITE);
        Options::each([&](int part, int) { log_pi[part] = allowed[part] ? log_pi[part] : -INFINITE; });
        log_pi = log_softmax(log_pi);
        const int sampled =
            pick(allowed, [&](int part, int action) { return log_pi[part] - logf(-logf(random(action, GUMBEL))); });
        const float log_prob = Options::sum([&](int part, int action) { return action == sampled ? log_pi[part] : 0; });

        const bool may_hold =
            Options::sum([&](int part, int action) { return action == player.held ? allowed[part] : 0; }) > 0;
        const int any = pick(allowed, [&](int, int action) { return random(action, RANDOM_PICK); });
        int held = player.held;
        int hold_left = may_hold && !player.resetting ? max(player.hold_left - 1, 0) : 0;
        if (hold_left == 0 && random(ACTIONS, HOLD_START) < start_chances[env]) {
            held = any;
            hold_left = fminf(1 / random(ACTIONS, HOLD_LENGTH), isv[at::random_hold]);
        }

        const float choices = Options::sum([&](int part, int) { return allowed[part]; });
        if (env >= BATCH) continue;
        Options::each([&](int part, int action) { page.gated[step][action] = !allowed[part]; });
        if (threadIdx.x % 16 != 0) continue;
        page.actions[step] = page.by_policy ? sampled : hold_left > 0 ? held : drawn;
        page.log_probs[step] = page.by_policy ? log_prob : 0;
        players[env].held = held;
        players[env].hold_left = hold_left;
        if (player.resetting) continue;
        sums[env].gated_steps += 1 - double(choices) / ACTIONS;
        if (!page.by_policy && choices > 1) {
            sums[env].thompson_actions += 1;
            sums[env].non_greedy_actions += drawn != best;
        }
    }
}
