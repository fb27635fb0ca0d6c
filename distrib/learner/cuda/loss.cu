// The value, forecast, PPO and distillation losses, as their gradients at the logits. A warp takes a row.
//
// Gradients are multiplied by LOSS_SCALE, which keeps them in FP16's range, until they are summed over the batch.

using Atoms = Spread<ATOMS>;
using Choices = Spread<ACTIONS>;
using Bins = Spread<FORECAST_BINS ? FORECAST_BINS : 1>;

constexpr int FIRST_FORECAST = ACTIONS * ATOMS, FIRST_POLICY = FIRST_FORECAST + FORECAST_BINS;

__device__ __forceinline__ Shares batch_shares(const Shares* tiles) {
    Shares sums = {};
#pragma unroll 4
    for (int tile = lane_index(); tile < ROWS / FORWARD_ROWS; tile += 32) {
        const Shares part = tiles[tile];
        sums.importance += part.importance, sums.valid_rows += part.valid_rows, sums.fresh_rows += part.fresh_rows;
        sums.gap += part.gap, sums.gap_rows += part.gap_rows;
    }
    return {lanes_sum(sums.importance), lanes_sum(sums.valid_rows), lanes_sum(sums.fresh_rows), lanes_sum(sums.gap), lanes_sum(sums.gap_rows)};
}

// Adds one fresh row's PPO and entropy gradients, times `weight`, to `deltas`. Illegal actions have pi = log_pi = 0.
__device__ __forceinline__ void ppo(
    const Choices& log_pi, const Choices& pi, const Row& row, float advantage, float choices, float weight,
    const float* isv, Choices& deltas, Totals& totals) {
    const float square = isv[at::advantage_square], clip = isv[at::ppo_clip], cap = isv[at::ppo_ratio_clamp], bonus = isv[at::entropy];
    const int action = row.action;
    const float scaled = square > 0 ? advantage * rsqrtf(square) : 0;
    // The actor sampled pi over the actions that the gates left it, which only a market has.
    Choices log_gated = log_pi;
    Choices::each([&](int part, int choice) { log_gated[part] = row.legal[0][choice] && !row.gated[choice] ? log_pi[part] : -INFINITE; });
    if (FORECAST_BINS) log_gated = log_softmax(log_gated);
    const float log_taken = Choices::sum([&](int part, int choice) { return choice == action ? log_gated[part] : 0; });
    const float entropy = -Choices::sum([&](int part, int) { return pi[part] * log_pi[part]; });
    const float log_ratio = clamped(log_taken - row.log_prob, -LARGEST_LOG_RATIO, LARGEST_LOG_RATIO);
    const float excess = expm1f(log_ratio), ratio = fminf(1 + excess, cap);
    const float plain = ratio * scaled, clipped = clamped(ratio, 1 - clip, 1 + clip) * scaled;
    const float slope = plain <= clipped && ratio < cap ? plain : 0;
    Choices::each([&](int part, int choice) {
        deltas[part] += weight * (slope * (__expf(log_gated[part]) - (choice == action)) + bonus * pi[part] * (log_pi[part] + entropy));
    });
    totals.fresh_rows = 1;
    totals.ppo_loss = -fminf(plain, clipped);
    totals.advantage_square = advantage * advantage;
    totals.policy_kl = excess - log_ratio;
    totals.outside_clip = fabsf(excess) > clip;
    totals.log_ratio_square = log_ratio * log_ratio;
    totals.choice_rows = choices > 1;
    totals.policy_entropy = entropy / __logf(fmaxf(choices, 2));
}

extern "C" __global__ __launch_bounds__(128, 1) void loss(
    const Row* __restrict__ batch, const float* __restrict__ logits, const float* __restrict__ values,
    const Shares* __restrict__ tile_shares, const float* __restrict__ isv, const Counters* __restrict__ counters,
    Saved saved, float* errors, Totals* row_totals, float* td_errors, Step* step) {
    const int index = warp_in_grid(), lane = lane_index();
    if (index >= BATCH) {
        // The controllers run beside Adam and the tree, so those get this update's values from here.
        const float count = counters->updates + 1;
        const float root_correction = sqrtf(-expm1f(count * LOG_SECOND_DECAY));
        const float planned = isv[at::planned_updates], cooling = planned * isv[at::cooldown];
        const float warmth = cooling > 0 ? clamped((planned - count) / cooling, COLDEST, 1.f) : 1;
        const float rate = isv[at::learning_rate] * warmth, size = rate * root_correction / -expm1f(count * LOG_FIRST_DECAY);
        if (index == BATCH && lane == 0)
            *step = {isv[at::per_alpha], isv[at::tau], size, ADAM_EPSILON * root_correction, isv[at::gradient_clip], rate * isv[at::weight_decay]};
        return;
    }
    const Row& row = batch[index];
    const float* now = logits + size_t(NOW * ROWS + index) * OUTPUT_COLUMNS;
    const float* now_values = values + (NOW * ROWS + index) * ACTIONS;
    const Support support(isv);
    const int action = row.action;

    Half* const deltas = saved.halves + LAYERS[DEPTH].before_norm;
    for (int column = 8 * lane; column < OUTPUT_COLUMNS; column += 256)
        *reinterpret_cast<uint4*>(deltas + tiled(index, column, OUTPUT_COLUMNS)) = make_uint4(0, 0, 0, 0);

    const Choices legal = Choices::of([&](int choice) { return float(row.legal[0][choice]); }, 0);
    Choices q = Choices::load(now_values, 0), log_pi = Choices::load(now + FIRST_POLICY, -INFINITE);

    // Double DQN: the online network picks the next action, and the target network gives its atoms.
    const Best best = best_legal(values + (NEXT * ROWS + index) * ACTIONS, row.legal[1]);
    const float* target = logits + size_t(TARGET * ROWS + index) * OUTPUT_COLUMNS;
    const Atoms target_logits = Atoms::load(target + max(best.action, 0) * ATOMS, -INFINITE);
    const Atoms taken_logits = Atoms::load(now + action * ATOMS, -INFINITE);
    const float taken_value = now_values[action];
    const Shares shares = batch_shares(tile_shares);

    const float temperature = fmaxf(isv[at::distill_temperature] * shares.gap / fmaxf(shares.gap_rows, 1), LOWEST_TEMPERATURE);
    Choices log_teacher = log_pi, rivals = log_pi;
    Choices::each([&](int part, int) {
        log_teacher[part] = legal[part] ? q[part] / temperature : -INFINITE;
        rivals[part] = legal[part] ? q[part] : -INFINITE;
        if (!legal[part]) log_pi[part] = -INFINITE;
    });
    log_pi = log_softmax(log_pi), log_teacher = log_softmax(log_teacher);
    Choices pi = {}, teacher = {};
    Choices::each([&](int part, int) {
        pi[part] = __expf(log_pi[part]), teacher[part] = __expf(log_teacher[part]);
        if (!legal[part]) log_pi[part] = log_teacher[part] = q[part] = 0;
    });

    const float widest_gap = isv[at::gap_limit] * (support.high - support.low);  // see model/gaps.py
    const float penalty_share = isv[at::gap_widening] * fminf(__fdividef(isv[at::update_step] + 1, isv[at::gap_warmup]), 1);
    const float penalty = penalty_share * clamped(rivals.largest() - taken_value, 0.f, widest_gap);
    const Atoms next_mass = softmax(target_logits), log_mass = log_softmax(taken_logits);
    const Projection goal = project(next_mass, row.scaled_return - penalty, row.discount, support);
    const float goal_value = expected_value(goal.mass, support);
    const float divergence = Atoms::sum([&](int part, int) { return goal.mass[part] * (__logf(goal.mass[part] + 1e-30f) - log_mass[part]); });
    const float advantage = goal_value - Choices::sum([&](int part, int) { return pi[part] * q[part]; });
    const bool used = row.valid && goal.valid && best.action >= 0 && isfinite(divergence + advantage);

    Totals totals = {};
    totals.skipped_rows = row.valid && !used;
    __syncwarp();  // the zeros above land before the deltas below
    if (used) {
        Choices policy_deltas = {};
        const float distill_weight = isv[at::q_distill_lambda] / fmaxf(shares.valid_rows, 1);
        Choices::each([&](int part, int) { policy_deltas[part] = distill_weight * (pi[part] - teacher[part]); });
        totals.used_rows = 1;
        totals.distill_kl = Choices::sum([&](int part, int) { return teacher[part] * (log_teacher[part] - log_pi[part]); });
        totals.mean_q = taken_value;
        const auto store = [&](int column, float delta) { deltas[tiled(index, column, OUTPUT_COLUMNS)] = Half(to_halves(delta * LOSS_SCALE, 0)); };

        if (index < PRIORITIZED_ROWS) {
            const float importance = shares.importance > 0 ? row.importance / shares.importance : 0, error = fmaxf(divergence, 0);
            Atoms::each([&](int part, int atom) { store(action * ATOMS + atom, importance * (__expf(log_mass[part]) - goal.mass[part])); });
            if (lane == 0) errors[row.row] = error;
            totals.prioritized_rows = 1;
            totals.value_loss = importance * error;
            totals.td_error = fabsf(goal_value - taken_value);
            totals.target_gap = fabsf(best.score - expected_value(next_mass, support));
            totals.clipped_mass = goal.clipped_mass;
            totals.largest_error = error;
            if (FORECAST_BINS && row.label > 0) {
                const Bins log_forecast = log_softmax(Bins::load(now + FIRST_FORECAST, -INFINITE));
                const float weight = isv[at::forecast_weight] * importance;
                Bins::each([&](int part, int bin) { store(FIRST_FORECAST + bin, weight * (__expf(log_forecast[part]) - (bin + 1 == row.label))); });
                totals.labelled_weight = importance;
                totals.forecast_loss = -importance * Bins::sum([&](int part, int bin) { return bin + 1 == row.label ? log_forecast[part] : 0; });
            }
        } else {
            const float choices = Choices::sum([&](int part, int) { return legal[part]; });
            ppo(log_pi, pi, row, advantage, choices, 1 / fmaxf(shares.fresh_rows, 1), isv, policy_deltas, totals);
        }
        Choices::each([&](int part, int choice) { store(FIRST_POLICY + choice, policy_deltas[part]); });
    }
    if (lane == 0) {
        row_totals[index] = totals;
        if (index < PRIORITIZED_ROWS) td_errors[index] = used ? goal_value - taken_value : NOT_A_NUMBER;
    }
}
