// Draws a batch and sums its n-step returns, a warp for each row.

extern "C" __global__ void sample(
    Pool pool, const Filled* filled, const float* isv, const Scale* scales, const Counters* counters,
    unsigned long long seed, Row* batch, Half* inputs, float* input_scales, int* groups) {
    const int index = warp_in_grid();
    const int lane = lane_index();
    const long long step = counters->updates + 1;
    if (index >= BATCH) {  // the last warp lists the groups of leaves that are due to be raised to the current alpha
        const int filled_groups = max(1, ceil_div(filled->pages * PAGE_STEPS, FANOUT));
        for (int turn = lane; index == BATCH && turn < pool.refresh_groups; turn += 32)
            groups[PRIORITIZED_ROWS + turn] = (step * pool.refresh_groups + turn) % filled_groups;
        return;
    }
    const float gamma = isv[at::gamma];
    const float reward_scale = isv[at::reward_scale];
    const int n_step = isv[at::n_step] + 0.5f;
    const float novelty = isv[at::novelty];
    const float beta = isv[at::per_beta];

    int row = 0;
    float priority = 0;
    if (index < PRIORITIZED_ROWS) {
#pragma unroll
        for (int level = MOST_LEVELS - 1; level >= 0; --level) {
            if (level >= pool.levels) continue;
            const float uniform = unsigned(random_bits(seed, step, index, level) >> 40) * 0x1p-24f;
            const Drawn drawn = draw_child(pool.tree + pool.level_starts[level], row, uniform);
            row = row * FANOUT + drawn.child;
            priority = drawn.value;
        }
    } else {
        row = pool.slots * PAGE_STEPS +
              int((random_bits(seed, step, index, 0) >> 32) * (filled->fresh_pages * PAGE_STEPS) >> 32);
    }

    // Lane k looks k steps ahead. The return stops before a row that is not valid, and after one that terminates.
    const Page& page = pool.pages[row / PAGE_STEPS];
    const int first = row % PAGE_STEPS;
    const int ahead = min(first + min(lane, n_step - 1), PAGE_STEPS - 1);
    const float reward = page.rewards[ahead];
    const float log_prob = page.log_probs[first];
    const auto actions = Spread<DIMENSIONS>::of(
        [&](int dimension) {
            return float(reinterpret_cast<const int*>(page.actions)[first * DIMENSIONS + dimension]);
        },
        0);
    const unsigned ends = __ballot_sync(ALL_LANES, page.terminated[ahead]);
    const unsigned counts = __ballot_sync(ALL_LANES, page.valid[ahead] && first + lane == ahead) & ~(ends << 1);
    const int taken = ~counts ? __ffs(~counts) - 1 : 32;
    const bool valid = taken > 0;
    float power = 1;
    float discount = 1;
    for (int k = 0; k < n_step; ++k) {
        power *= k < lane ? gamma : 1;
        discount *= k < taken ? gamma : 1;
    }
    float scaled_return = lanes_sum(lane < taken ? reward * power : 0) * reward_scale;
    if (novelty > 0) {
        const int visits = pool.visits[pool.cells[row - first + ahead]];
        scaled_return += lanes_sum(lane < taken ? novelty_of(visits) * power : 0) * novelty;
    }

    Row& out = batch[index];
    // A row that is not valid may hold zeros, which are columns of the first dimension only.
    actions.each([&](int part, int dimension) {
        out.actions[dimension] = valid || DIMENSIONS == 1 ? int(actions[part]) : CHOICES[dimension].first;
    });
#if TRADING  // otherwise these stay 0
    for (int choice = lane; choice < ACTIONS; choice += 32) out.gated[choice] = page.gated[first][choice] && valid;
    if (lane == 0) out.label = page.labels[first];
#endif
#pragma unroll
    for (int end = 0; end < 2; ++end) {
        const int at_step = first + end * taken;
        for (int choice = lane; choice < ACTIONS; choice += 32)
            out.legal[end][choice] = page.legal[at_step][choice] || !valid;
        const float scale = stage_observation(
            page.observations[at_step], scales, valid, inputs + end * (ROWS * LAYERS[0].inner), index);
        if (FEATURES && end)
            stage_observation(page.observations[at_step], scales, valid, inputs + 2 * (ROWS * LAYERS[0].inner), index);
        if (lane == 0) input_scales[end * ROWS + index] = scale;
    }
    if (lane == 0) {
        out.row = row;
        out.steps = taken;
        out.valid = valid;
        out.importance = valid && priority > 0 ? __powf(priority, -beta) : 0;
        out.log_prob = valid ? log_prob : 0;
        out.scaled_return = scaled_return;
        out.discount = valid && (ends >> (taken - 1) & 1) ? 0 : discount;
        if (index < PRIORITIZED_ROWS) groups[index] = row / FANOUT;
    }
}
