// The value, forecast, PPO and distillation losses, as their gradients at the logits.
//
// Gradients are multiplied by LOSS_SCALE, which keeps them in FP16's range, until they are summed over the batch.

using Atoms = Spread<ATOMS>;
using Choices = Spread<POLICY_HEAD ? ACTIONS : 1>;
using Bins = Spread<FORECAST_BINS ? FORECAST_BINS : 1>;

constexpr int FIRST_FORECAST = ACTIONS * ATOMS;
constexpr int FIRST_POLICY = FIRST_FORECAST + FORECAST_BINS;

__device__ __forceinline__ Shares batch_shares(const Shares* tiles) {
    Shares sums = {};
#pragma unroll 4
    for (int tile = lane_index(); tile < ROWS / FORWARD_ROWS; tile += 32) {
        const Shares part = tiles[tile];
        sums.importance += part.importance;
        sums.valid_rows += part.valid_rows;
        sums.fresh_rows += part.fresh_rows;
        sums.gap += part.gap;
        sums.gap_rows += part.gap_rows;
    }
    return {
        lanes_sum(sums.importance), lanes_sum(sums.valid_rows), lanes_sum(sums.fresh_rows), lanes_sum(sums.gap),
        lanes_sum(sums.gap_rows)};
}

// One row of the gradient at the logits.
struct RowDeltas {
    Half* deltas;
    int row;

    __device__ __forceinline__ void clear() const {
        for (int column = 8 * (threadIdx.x % (32 * ROW_WARPS)); column < OUTPUT_COLUMNS; column += 256 * ROW_WARPS)
            *reinterpret_cast<uint4*>(deltas + tiled(row, column, OUTPUT_COLUMNS)) = make_uint4(0, 0, 0, 0);
    }

    __device__ __forceinline__ void store(int column, float delta) const {
        deltas[tiled(row, column, OUTPUT_COLUMNS)] = Half(to_halves(delta * LOSS_SCALE, 0));
    }
};

// A distribution over the legal actions. Both members are 0 at an illegal action.
struct Policy {
    Choices log_pi, pi;
};

__device__ __forceinline__ Policy over_legal(Choices logits, const Choices& legal) {
    Choices::each([&](int part, int) { logits[part] = legal[part] ? logits[part] : -INFINITE; });
    Policy policy = {log_softmax(logits), {}};
    Choices::each([&](int part, int) {
        policy.pi[part] = __expf(policy.log_pi[part]);
        if (!legal[part]) policy.log_pi[part] = 0;
    });
    return policy;
}

// What the loss needs of one dimension of a row.
struct Reading {
    Dimension columns;
    Spread<WIDEST> values;  // -inf where illegal
    Best next;
    Atoms next_logits;
    int taken;
    Atoms taken_logits;
    float taken_value;

    __device__ __forceinline__ float gap() const { return values.largest() - taken_value; }
};

// Where a row's return bootstraps, and what its action's choice cost beside the best one.
struct Outlook {
    Atoms mass;
    float value, regret, faults;
};

struct Fit {
    float taken_value, target_value, divergence, clipped_mass, faults;
};

// What gap widening takes off the target of the column that was taken, as in model/gaps.py.
__device__ __forceinline__ float gap_penalty(float gap, Support support, const float* isv) {
    const float widest_gap = isv[at::gap_limit] * (support.high - support.low);
    const float share = isv[at::gap_widening] * fminf(__fdividef(isv[at::update_step] + 1, isv[at::gap_warmup]), 1);
    return __fmul_rn(share, clamped(gap, 0.f, widest_gap));  // never fused, so that every use of it rounds alike
}

// The gradient of weight * KL(target || Z), where log_mass is log Z of one column.
__device__ __forceinline__ void value_loss(
    const Atoms& log_mass, const Atoms& target_mass, int column, float weight, RowDeltas out) {
    Atoms::each([&](int part, int atom) {
        out.store(column * ATOMS + atom, weight * (__expf(log_mass[part]) - target_mass[part]));
    });
}

// How many bins of a dimension, to either side and counting the one that was taken, share its target.
__device__ __forceinline__ float blur_reach(Dimension columns, const float* isv) {
    if (!ANY_ORDERED || !columns.ordered) return 1;
    const float planned = isv[at::planned_updates];
    const float left = planned > 0 ? fmaxf(1 - (isv[at::update_step] + isv[at::update_offset]) / planned, 0) : 1;
    return 1 + isv[at::action_blur] * left * (columns.count - 1);
}

// `value_loss` for the bins around the one that was taken, with weights that fall in a straight line.
__device__ __forceinline__ void blurred_value_loss(
    const float* logits, const Atoms& target_mass, int taken, Dimension columns, float reach, float weight,
    RowDeltas out) {
    const int furthest = int(ceilf(reach)) - 1;
    const int last = min(taken + furthest, columns.first + columns.count - 1);
    for (int column = max(taken - furthest, columns.first); column <= last; ++column) {
        if (column == taken) continue;
        const Atoms log_mass = log_softmax(Atoms::load(logits + column * ATOMS, -INFINITE));
        value_loss(log_mass, target_mass, column, weight * (1 - abs(column - taken) / reach), out);
    }
}

// The gradient of forecast_weight * w * -log p(label), where p is the softmax of the forecast head's logits.
__device__ __forceinline__ void forecast_loss(
    const float* logits, int label, float importance, const float* isv, RowDeltas out, Totals& totals) {
    const Bins log_forecast = log_softmax(Bins::load(logits, -INFINITE));
    const float weight = isv[at::forecast_weight] * importance;
    Bins::each([&](int part, int bin) {
        out.store(FIRST_FORECAST + bin, weight * (__expf(log_forecast[part]) - (bin + 1 == label)));
    });
    totals.labelled_weight = importance;
    totals.forecast_loss =
        -importance * Bins::sum([&](int part, int bin) { return bin + 1 == label ? log_forecast[part] : 0; });
}

// Distillation's teacher, softmax(Q / T). T is a share of the batch's mean gap between the best action and the others.
__device__ __forceinline__ Policy
teacher_of(Choices values, const Choices& legal, const Shares& shares, const float* isv) {
    const float share = isv[at::distill_temperature];
    const float temperature = fmaxf(share * shares.gap / fmaxf(shares.gap_rows, 1), LOWEST_TEMPERATURE);
    Choices::each([&](int part, int) { values[part] = values[part] / temperature; });
    return over_legal(values, legal);
}

// The gradient of weight * KL(teacher || pi), with the teacher held fixed.
__device__ __forceinline__ Choices
distillation_loss(const Policy& policy, const Policy& teacher, float weight, Totals& totals) {
    Choices deltas = {};
    Choices::each([&](int part, int) { deltas[part] = weight * (policy.pi[part] - teacher.pi[part]); });
    totals.distill_kl =
        Choices::sum([&](int part, int) { return teacher.pi[part] * (teacher.log_pi[part] - policy.log_pi[part]); });
    return deltas;
}

// Adds to `deltas` the gradient of weight * (-min(r A, clip(r) A) - entropy * H(pi)), for one fresh row.
// A is the advantage over its running RMS. r is pi(a) over the probability with which the actor took a, and is capped.
__device__ __forceinline__ void ppo_loss(
    const Policy& policy, const Row& row, float advantage, float choices, float weight, const float* isv,
    Choices& deltas, Totals& totals) {
    const Choices &log_pi = policy.log_pi, &pi = policy.pi;
    const float square = isv[at::advantage_square];
    const float clip = isv[at::ppo_clip];
    const float cap = isv[at::ppo_ratio_clamp];
    const float bonus = isv[at::entropy];
    const int action = row.actions[0];
    const float scaled = square > 0 ? advantage * rsqrtf(square) : 0;
    // The actor chose among the actions that its gates left, so r's pi is over those too. Only a market has gates.
    Choices log_gated = log_pi;
    Choices::each([&](int part, int choice) {
        log_gated[part] = row.legal[0][choice] && !(TRADING && row.gated[choice]) ? log_pi[part] : -INFINITE;
    });
    if (FORECAST_BINS) log_gated = log_softmax(log_gated);
    const float log_taken = Choices::sum([&](int part, int choice) { return choice == action ? log_gated[part] : 0; });
    const float entropy = -Choices::sum([&](int part, int) { return pi[part] * log_pi[part]; });
    const float log_ratio = clamped(log_taken - row.log_prob, -LARGEST_LOG_RATIO, LARGEST_LOG_RATIO);
    const float excess = expm1f(log_ratio);
    const float ratio = fminf(1 + excess, cap);
    const float plain = ratio * scaled;
    const float clipped = clamped(ratio, 1 - clip, 1 + clip) * scaled;
    const float slope = plain <= clipped && ratio < cap ? plain : 0;
    Choices::each([&](int part, int choice) {
        deltas[part] += weight * (slope * (__expf(log_gated[part]) - (choice == action)) +
                                  bonus * pi[part] * (log_pi[part] + entropy));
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

extern "C" __global__ __launch_bounds__(LOSS_THREADS, 1) void loss(
    const Row* __restrict__ batch, const float* logits, const float* values, const Shares* tile_shares,
    const float* __restrict__ isv, const Counters* __restrict__ counters, Saved saved, float* errors,
    Totals* row_totals, float* td_errors, Step* step) {
    take_turn();
    const int index = warp_in_grid() / ROW_WARPS;
    const bool leads = threadIdx.x % (32 * ROW_WARPS) == 0;
    if (index >= BATCH) {
        // The controllers will change the ISV while Adam and the tree run, so a spare warp copies their values now.
        if (index == BATCH && leads) *step = next_step(isv, counters->updates + 1);
        return;
    }
    const Row& row = batch[index];
    const float* now = logits + size_t(NOW * ROWS + index) * OUTPUT_COLUMNS;
    const float* next = logits + size_t(TARGET * ROWS + index) * OUTPUT_COLUMNS;
    const float* now_values = values + (NOW * ROWS + index) * ACTIONS;
    const float* next_values = values + (NEXT * ROWS + index) * ACTIONS;
    const Support support(isv);
    const RowDeltas out = {saved.halves + LAYERS[DEPTH].before_norm, index};
    out.clear();

    // Double DQN: the online network picks the next action, and the target network gives its distribution.
    const auto read = [&](int dimension) {
        const Dimension columns = columns_of(dimension);
        const auto legal_values = Spread<WIDEST>::of(
            [&](int place) {
                if (place >= columns.count) return -INFINITE;
                const float value = now_values[columns.first + place];
                return row.legal[0][columns.first + place] ? value : -INFINITE;
            },
            -INFINITE);
        const int taken = row.actions[dimension];
        const Best best = best_legal(next_values + columns.first, row.legal[1] + columns.first, columns.count);
        const Atoms next_logits = Atoms::load(next + (columns.first + max(best.action, 0)) * ATOMS, -INFINITE);
        const Atoms taken_logits = Atoms::load(now + taken * ATOMS, -INFINITE);
        return Reading{columns, legal_values, best, next_logits, taken, taken_logits, now_values[taken]};
    };

    // All loads come first, so that they are in flight together.
    Choices legal = {}, q = {}, policy_logits = {};
    if constexpr (POLICY_HEAD) {
        legal = Choices::of([&](int choice) { return float(row.legal[0][choice]); }, 0);
        q = Choices::load(now_values, -INFINITE);
        policy_logits = Choices::load(now + FIRST_POLICY, -INFINITE);
    }
    const Reading own = read(own_dimension());
    const float row_importance = row.importance;
    const Shares shares = batch_shares(tile_shares);

    Policy policy = {}, teacher = {};
    if constexpr (POLICY_HEAD) {
        policy = over_legal(policy_logits, legal);
        teacher = teacher_of(q, legal, shares, isv);
    }
    const auto regret_of = [&](float gap) { return gap - gap_penalty(gap, support, isv); };
    const Outlook outlook = mean_of_dimensions(own, read, [&](const Reading& one) {
        const float regret = DIMENSIONS > 1 ? regret_of(one.gap()) : 0;
        return Outlook{softmax(one.next_logits), one.next.score, regret, float(one.next.action < 0)};
    });
    const float importance = shares.importance > 0 ? row_importance / shares.importance : 0;
    sync_row();  // the zeros of `clear` land before the deltas below
    const Fit fit = mean_of_dimensions(own, read, [&](const Reading& one) {
        const float gap = one.gap();
        const Atoms log_mass = log_softmax(one.taken_logits);
        float scaled_return = row.scaled_return - gap_penalty(gap, support, isv);
        if constexpr (DIMENSIONS > 1) scaled_return += DIMENSIONS * outlook.regret - regret_of(gap);  // the others'
        const Projection target = project(outlook.mass, scaled_return, row.discount, support);
        const float target_value = expected_value(target.mass, support);
        const float divergence = Atoms::sum(
            [&](int part, int) { return target.mass[part] * (__logf(target.mass[part] + 1e-30f) - log_mass[part]); });
        if (index < PRIORITIZED_ROWS) {
            const float reach = blur_reach(one.columns, isv);
            const float weight = importance * (1.f / DIMENSIONS) / reach;
            value_loss(log_mass, target.mass, one.taken, weight, out);
            if (ANY_ORDERED) blurred_value_loss(now, target.mass, one.taken, one.columns, reach, weight, out);
        }
        return Fit{one.taken_value, target_value, divergence, target.clipped_mass, float(!target.valid)};
    });

    float baseline = fit.taken_value;
    if constexpr (POLICY_HEAD)
        baseline = Choices::sum([&](int part, int) { return policy.pi[part] * (legal[part] ? q[part] : 0); });
    const float advantage = fit.target_value - baseline;
    const float td_error = fit.target_value - fit.taken_value;
    const bool used = row.valid && outlook.faults == 0 && fit.faults == 0 && isfinite(fit.divergence + advantage);

    Totals totals = {};
    totals.skipped_rows = row.valid && !used;
    if (used) {
        totals.used_rows = 1;
        totals.mean_q = fit.taken_value;
        if (index < PRIORITIZED_ROWS) {
            const float error = fmaxf(fit.divergence, 0);
            if (leads) errors[row.row] = error;
            totals.prioritized_rows = 1;
            totals.value_loss = importance * error;
            totals.td_error = fabsf(td_error);
            totals.target_gap = fabsf(outlook.value - expected_value(outlook.mass, support));
            totals.clipped_mass = fit.clipped_mass;
            totals.largest_error = error;
            if (FORECAST_BINS && row.label > 0)
                forecast_loss(now + FIRST_FORECAST, row.label, importance, isv, out, totals);
        }
        if constexpr (POLICY_HEAD) {
            const float weight = isv[at::q_distill_lambda] / fmaxf(shares.valid_rows, 1);
            Choices deltas = distillation_loss(policy, teacher, weight, totals);
            if (index >= PRIORITIZED_ROWS) {
                const float choices = Choices::sum([&](int part, int) { return legal[part]; });
                ppo_loss(policy, row, advantage, choices, 1 / fmaxf(shares.fresh_rows, 1), isv, deltas, totals);
            }
            Choices::each([&](int part, int choice) { out.store(FIRST_POLICY + choice, deltas[part]); });
        }
    } else {
        sync_row();
        out.clear();  // of what may be NaN
    }
    if (leads) {
        row_totals[index] = totals;
        if (index < PRIORITIZED_ROWS) td_errors[index] = used ? td_error : NOT_A_NUMBER;
    }
}
