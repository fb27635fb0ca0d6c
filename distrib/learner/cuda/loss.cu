// The value, forecast, PPO and distillation losses, as their gradients at the logits. A warp takes a row, or if an
// action has several dimensions, a block does, and its warps share those.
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

// Sums each lane's value over the warps of a row. Every thread of the block must call it.
__device__ __forceinline__ float row_sum(float value) {
    if constexpr (ROW_WARPS > 1) {
        __shared__ float parts[ROW_WARPS][32];
        parts[warp_index()][lane_index()] = value;
        __syncthreads();
        value = 0;
#pragma unroll
        for (int warp = 0; warp < ROW_WARPS; ++warp) value += parts[warp][lane_index()];
        __syncthreads();
    }
    return value;
}

__device__ __forceinline__ float row_mean(float sum) { return row_sum(sum) * (1.f / DIMENSIONS); }

__device__ __forceinline__ void sync_row() {
    if constexpr (ROW_WARPS > 1) __syncthreads();
    else __syncwarp();
}

// Calls visit(dimension, its columns) for this warp's share of an action's dimensions.
template <class Function>
__device__ __forceinline__ void each_dimension(Function visit) {
    if constexpr (DIMENSIONS == 1) visit(0, Dimension{0, ACTIONS, ANY_ORDERED});
    else
        for (int dimension = warp_index(); dimension < DIMENSIONS; dimension += ROW_WARPS)
            visit(dimension, CHOICES[dimension]);
}

// What gap widening takes off the target of the column that was taken, as in model/gaps.py.
__device__ __forceinline__ float gap_penalty(float gap, Support support, const float* isv) {
    const float widest_gap = isv[at::gap_limit] * (support.high - support.low);
    const float share = isv[at::gap_widening] * fminf(__fdividef(isv[at::update_step] + 1, isv[at::gap_warmup]), 1);
    return share * clamped(gap, 0.f, widest_gap);
}

__device__ __forceinline__ float gap_of(int taken, const float* values, const bool* legal, Dimension columns) {
    const auto rivals = Spread<WIDEST>::of(
        [&](int place) {
            if (place >= columns.count) return -INFINITE;
            const float value = values[columns.first + place];
            return legal[columns.first + place] ? value : -INFINITE;
        },
        -INFINITE);
    return rivals.largest() - values[taken];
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
    const float temperature =
        fmaxf(isv[at::distill_temperature] * shares.gap / fmaxf(shares.gap_rows, 1), LOWEST_TEMPERATURE);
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
    const Row* __restrict__ batch, const float* __restrict__ logits, const float* __restrict__ values,
    const Shares* __restrict__ tile_shares, const float* __restrict__ isv, const Counters* __restrict__ counters,
    Saved saved, float* errors, Totals* row_totals, float* td_errors, Step* step) {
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
    sync_row();  // the zeros land before the deltas below

    // Loads come as early as they can, so that they are in flight together.
    Choices legal = {}, q = {}, policy_logits = {};
    if constexpr (POLICY_HEAD) {
        legal = Choices::of([&](int choice) { return float(row.legal[0][choice]); }, 0);
        q = Choices::load(now_values, -INFINITE);
        policy_logits = Choices::load(now + FIRST_POLICY, -INFINITE);
    }

    // Double DQN: the online network picks the next action, and the target network gives its distribution.
    Atoms next_mass = {};
    float next_value = 0, faults = 0;
    float regrets = 0;  // what the action's choices cost, beside the best in each dimension
    each_dimension([&](int dimension, Dimension columns) {
        const Best best = best_legal(next_values + columns.first, row.legal[1] + columns.first, columns.count);
        const Atoms mass = softmax(Atoms::load(next + (columns.first + max(best.action, 0)) * ATOMS, -INFINITE));
        Atoms::each([&](int part, int) { next_mass[part] += mass[part]; });
        next_value += best.score;
        faults += best.action < 0;
        if constexpr (DIMENSIONS > 1) {
            const float gap = gap_of(row.actions[dimension], now_values, row.legal[0], columns);
            regrets += gap - gap_penalty(gap, support, isv);
        }
    });
#pragma unroll
    for (int part = 0; part < Atoms::PARTS; ++part) next_mass[part] = row_mean(next_mass[part]);
    regrets = row_sum(regrets);
    const Shares shares = batch_shares(tile_shares);
    const float importance = shares.importance > 0 ? row.importance / shares.importance : 0;

    float taken_value = 0, target_value = 0, divergence = 0, clipped_mass = 0;
    each_dimension([&](int dimension, Dimension columns) {
        const int taken = row.actions[dimension];
        const Atoms log_mass = log_softmax(Atoms::load(now + taken * ATOMS, -INFINITE));
        const float gap = gap_of(taken, now_values, row.legal[0], columns);
        const float penalty = gap_penalty(gap, support, isv);
        float scaled_return = row.scaled_return - penalty;
        if constexpr (DIMENSIONS > 1) scaled_return += regrets - (gap - penalty);  // those of the other dimensions
        const Projection target = project(next_mass, scaled_return, row.discount, support);
        taken_value += now_values[taken];
        target_value += expected_value(target.mass, support);
        divergence += Atoms::sum(
            [&](int part, int) { return target.mass[part] * (__logf(target.mass[part] + 1e-30f) - log_mass[part]); });
        clipped_mass += target.clipped_mass;
        faults += !target.valid;
        if (index < PRIORITIZED_ROWS) {
            const float reach = blur_reach(columns, isv);
            const float weight = importance * (1.f / DIMENSIONS) / reach;
            value_loss(log_mass, target.mass, taken, weight, out);
            if (ANY_ORDERED) blurred_value_loss(now, target.mass, taken, columns, reach, weight, out);
        }
    });
    next_value = row_mean(next_value);
    taken_value = row_mean(taken_value);
    target_value = row_mean(target_value);
    divergence = row_mean(divergence);
    clipped_mass = row_mean(clipped_mass);
    faults = row_sum(faults);

    Policy policy = {};
    float advantage = target_value - taken_value;
    if constexpr (POLICY_HEAD) {
        policy = over_legal(policy_logits, legal);
        advantage =
            target_value - Choices::sum([&](int part, int) { return policy.pi[part] * (legal[part] ? q[part] : 0); });
    }
    const bool used = row.valid && faults == 0 && isfinite(divergence + advantage);

    Totals totals = {};
    totals.skipped_rows = row.valid && !used;
    if (used) {
        totals.used_rows = 1;
        totals.mean_q = taken_value;
        if (index < PRIORITIZED_ROWS) {
            const float error = fmaxf(divergence, 0);
            if (leads) errors[row.row] = error;
            totals.prioritized_rows = 1;
            totals.value_loss = importance * error;
            totals.td_error = fabsf(target_value - taken_value);
            totals.target_gap = fabsf(next_value - expected_value(next_mass, support));
            totals.clipped_mass = clipped_mass;
            totals.largest_error = error;
            if (FORECAST_BINS && row.label > 0)
                forecast_loss(now + FIRST_FORECAST, row.label, importance, isv, out, totals);
        }
        if constexpr (POLICY_HEAD) {
            const float weight = isv[at::q_distill_lambda] / fmaxf(shares.valid_rows, 1);
            Choices deltas = distillation_loss(policy, teacher_of(q, legal, shares, isv), weight, totals);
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
        if (index < PRIORITIZED_ROWS) td_errors[index] = used ? target_value - taken_value : NOT_A_NUMBER;
    }
}
