// The learner's forward pass, and then the choice of an action, as in model/acting.py and actors/wandering.py.
// Half a warp takes an environment, one dimension after another, and its lanes take that dimension's choices.

// Scales each environment's newest observation into the network's input, and points `stage_images` at its image.
// A warp takes an environment.
extern "C" __global__ void stage_inputs(
    const Scale* scales, const Player* players, Page* pages, Row* rows, Half* inputs, float* input_scales) {
    const int env = warp_in_grid();
    if (env >= BATCH) return;
    const Page& page = page_of(pages, players[env], env);
    const int step = step_of(players[env]);
    const float scale = stage_observation(page.observations[step], scales, true, inputs, env);
    if (lane_index() != 0) return;
    input_scales[env] = scale;
    rows[env].row = (&page - pages) * PAGE_STEPS + step;
    rows[env].valid = true;
}

// A number between 0 and 1, and never either.
__device__ __forceinline__ float uniform(unsigned long long bits) { return (unsigned(bits >> 41) + 0.5f) * 0x1p-23f; }

// The first allowed choice with the highest score. It is allowed even when no score is a number.
template <class Function>
__device__ __forceinline__ int pick(const Options& allowed, Function score) {
    Options scores = Options::of([](int) { return -INFINITE; }, -INFINITE);
    Options::each(
        [&](int part, int choice) { scores[part] = allowed[part] ? fmaxf(score(part, choice), -3e38f) : -INFINITE; });
    const float most = scores.largest();
    float first = -WIDEST;
    Options::each([&](int part, int choice) { first = scores[part] == most ? fmaxf(first, -choice) : first; });
    return -lanes_max<16>(first);
}

// A column's expected value, and the atom at which its distribution reaches `level`.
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

struct Thompson {
    int drawn, best;
};

// The choices with the highest Q + κ(z − Q), and with the highest Q. `logits` are the dimension's own.
template <class Random>
__device__ __forceinline__ Thompson
thompson(const float* logits, const Options& allowed, Support support, float kappa, Random random) {
    Options values = {}, draws = {};
    Options::each([&](int part, int choice) {
        if (!allowed[part]) return;
        const float2 both = value_and_draw(logits + choice * ATOMS, support, random(choice, ATOM_LEVEL));
        values[part] = both.x;
        draws[part] = both.y;
    });
    return {
        pick(allowed, [&](int part, int) { return values[part] + kappa * (draws[part] - values[part]); }),
        pick(allowed, [&](int part, int) { return values[part]; }),
    };
}

struct Sampled {
    int choice;
    float log_prob;
};

// The greedy choice, which a step takes outright with some chance as the search ends.
struct Settling {
    int best;
    float chance;
    bool is_taken;

    __device__ __forceinline__ int over(int exploring) const { return is_taken ? best : exploring; }
};

template <class Random>
__device__ __forceinline__ Sampled
sample_policy(const float* logits, const Options& allowed, Settling settling, Random random) {
    Options log_pi = Options::load(logits, -INFINITE);
    Options::each([&](int part, int) { log_pi[part] = allowed[part] ? log_pi[part] : -INFINITE; });
    log_pi = log_softmax(log_pi);
    const int taken = settling.over(
        pick(allowed, [&](int part, int choice) { return log_pi[part] - logf(-logf(random(choice, GUMBEL))); }));
    const float by_head = expf(Options::sum([&](int part, int choice) { return choice == taken ? log_pi[part] : 0; }));
    return {taken, logf((1 - settling.chance) * by_head + settling.chance * (taken == settling.best))};
}

// The random choice that is held in this step. A hold stops with its episode, or when its choice is not allowed.
template <class Random, class OwnRandom>
__device__ __forceinline__ Hold
wander(Hold hold, const Options& allowed, bool ended, float chance, float longest, Random random, OwnRandom own) {
    const bool may_hold = Options::sum([&](int part, int choice) { return choice == hold.choice ? allowed[part] : 0; });
    const int any = pick(allowed, [&](int, int choice) { return random(choice, RANDOM_PICK); });
    hold.steps_left = may_hold && !ended ? max(hold.steps_left - 1, 0) : 0;
    if (hold.steps_left == 0 && own(HOLD_START) < chance) return {any, int(fminf(1 / own(HOLD_LENGTH), longest))};
    return hold;
}

// Writes each environment's action into its page, and into `columns`.
extern "C" __global__ __launch_bounds__(THREADS) void choose(
    Packed network, const Half* inputs, const float* input_scales, const float* first_sums, const float* isv,
    const float* start_chances, unsigned long long seed, float* logits, const Player* players, Hold* holds, Sums* sums,
    Page* pages, int* columns) {
    DYNAMIC_SHARED(shared);
    const int first_row = blockIdx.x * FORWARD_ROWS;
    const ForwardBlock block = {
        network,
        inputs + size_t(first_row) * LAYERS[0].inner,
        input_scales + first_row,
        first_sums + size_t(first_row) * LAYERS[0].columns,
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
        const int env = first_row + row;  // rows past the last have a player, holds and a page, and write nothing
        const Player player = players[env];
        Page& page = page_of(pages, player, min(env, BATCH - 1));
        const int step = step_of(player);
        const float* outputs = LOGITS_FIT_SHARED ? block.sums + row * SUMS_STRIDE : block.logits + row * OUTPUT_COLUMNS;
#pragma unroll 1
        for (int dimension = 0; dimension < DIMENSIONS; ++dimension) {
            const Dimension own = columns_of(dimension);
            const int place = env * DIMENSIONS + dimension;
            const auto random = [&](int choice, int stream) {
                return uniform(bits_for(seed, player, env, own.first + choice, stream));
            };
            const auto own_random = [&](int stream) {
                return uniform(bits_for(seed, player, env, ACTIONS + dimension, stream));
            };
#if TRADING
            const Options allowed = through_gates(outputs, page.observations[step][feature::position], isv);
#else
            const Options allowed = Options::of(
                [&](int choice) { return float(choice < own.count && page.legal[step][own.first + choice]); }, 0);
#endif
            const float choices = Options::sum([&](int part, int) { return allowed[part]; });
            const Thompson by_values = thompson(outputs + own.first * ATOMS, allowed, support, isv[at::kappa], random);
            const Hold hold = wander(
                holds[place], allowed, player.ended, start_chances[env], isv[at::random_hold], random, own_random);
            const float settled = isv[at::settling] * (1 - isv[at::search_left]);
            const Settling settling = {by_values.best, settled, own_random(SETTLED) < settled};
            Sampled taken = {settling.over(hold.steps_left > 0 ? hold.choice : by_values.drawn), 0};
            if constexpr (POLICY_HEAD) {
                const Sampled sampled =
                    sample_policy(outputs + ACTIONS * ATOMS + FORECAST_BINS, allowed, settling, random);
                if (page.by_policy) taken = sampled;
            }
#if TRADING
            if (env < BATCH) Options::each([&](int part, int action) { page.gated[step][action] = !allowed[part]; });
#endif
            __syncwarp();  // every lane has read the hold
            if (env >= BATCH || threadIdx.x % 16 != 0) continue;
            reinterpret_cast<int*>(page.actions)[step * DIMENSIONS + dimension] = own.first + taken.choice;
            columns[place] = own.first + taken.choice;
            page.log_probs[step] = taken.log_prob;
            holds[place] = hold;
            if (player.resetting) continue;
            if (TRADING) sums[env].gated_steps += 1 - double(choices) / ACTIONS;
            if (!page.by_policy && choices > 1) {
                sums[env].thompson_actions += 1;
                sums[env].non_greedy_actions += by_values.drawn != by_values.best;
            }
        }
    }
}
