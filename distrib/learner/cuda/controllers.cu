// All the controllers, in one launch of one block. The ISV is copied to shared memory, the warps sum the
// rows' totals and measure, and then each law runs on a warp of its own. controllers.py gives the reasons.

namespace law {

__device__ __forceinline__ float toward(float value, float goal, float rate) {
    return clamped(goal, value / (1 + rate), value * (1 + rate));
}

__device__ __forceinline__ float power_up_to(float base, float exponent, float most) {
    return fminf(powf(base, exponent), most);
}

struct Knob {
    int value, low, high;
    __device__ __forceinline__ void set(float* isv, float wanted) const {
        isv[value] = clamped(wanted, isv[low], isv[high]);
    }
};

__device__ __forceinline__ void band(float* isv, Knob knob, int signal, int target, float factor_if_above) {
    if (!present(isv[signal])) return;
    float value = isv[knob.value];
    if (isv[signal] > isv[target] * isv[at::band_width]) value *= factor_if_above;
    else if (isv[signal] < isv[target] / isv[at::band_width]) value /= factor_if_above;
    knob.set(isv, value);
}

__device__ __forceinline__ void proportional(float* isv, Knob knob, int signal, int target, bool rises) {
    if (!present(isv[signal])) return;
    const float ratio = __fdividef(isv[signal], isv[target]);
    const float below = __fdividef(1, 1 + ratio * ratio);
    const float low = isv[knob.low];
    const float high = isv[knob.high];
    const float goal = high * __powf(low > 0 ? __fdividef(low, high) : WIDEST_RANGE, rises ? below : 1 - below);
    knob.set(isv, toward(isv[knob.value], goal, isv[at::band_step] - 1));
}

__device__ __forceinline__ void gamma(float* isv) {
    const float length = isv[at::episode_length];
    if (!present(length)) return;
    if (isv[at::foresight] < isv[at::foresight_least]) isv[at::is_far_sighted] = 1;
    const float goal = isv[at::is_far_sighted] ? length * isv[at::horizon_far] : fminf(length, isv[at::horizon_usual]);
    const float horizon = toward(1 / (1 - isv[at::gamma]), goal, isv[at::gamma_rate]);
    Knob{at::gamma, at::gamma_min, at::gamma_max}.set(isv, 1 - 1 / horizon);
}

__device__ __forceinline__ void n_step(float* isv) {
    const float rewards = isv[at::rewards_per_episode];
    float steps = isv[at::n_step_share] / (1 - isv[at::gamma]);
    const bool is_losing = isv[at::episode_return_mean] < 0;
    if (present(rewards))
        steps = is_losing ? fminf(steps, rewards) : fmaxf(steps, isv[at::n_step_sparse] / fmaxf(rewards, 1));
    Knob{at::n_step, at::n_step_min, at::n_step_max}.set(isv, steps);
}

__device__ __forceinline__ void novelty(float* isv) {
    const float mean = isv[at::mean_novelty];
    if (!present(mean)) return;
    const float horizon = 1 / (1 - isv[at::gamma]);
    const float steps = isv[at::episode_length] > 0 ? fminf(horizon, isv[at::episode_length]) : horizon;
    const float target =
        fminf(isv[at::novelty_target], isv[at::return_high] > 0 ? isv[at::novelty_target_paid] : INFINITE);
    const float goal = target / steps * (1 / fmaxf(mean, RAREST_NOVELTY) - 1 / isv[at::mean_novelty_most]);
    const float faded = clamped(goal, 0.f, isv[at::novelty_max]) * isv[at::search_left];
    isv[at::novelty] = fmaxf(faded, isv[at::novelty_min]);
}

__device__ __forceinline__ void tau(float* isv) {
    proportional(isv, {at::tau, at::tau_min, at::tau_max}, at::target_lag, at::tau_target, true);
}

__device__ __forceinline__ void ppo_clip(float* isv) {
    proportional(isv, {at::ppo_clip, at::ppo_clip_min, at::ppo_clip_max}, at::policy_kl, at::ppo_clip_target, false);
}

__device__ __forceinline__ void entropy(float* isv) {
    proportional(isv, {at::entropy, at::entropy_min, at::entropy_max}, at::policy_entropy, at::entropy_target, false);
}

__device__ __forceinline__ void rollout_steps(float* isv) {
    const Knob knob = {at::rollout_steps, at::rollout_steps_min, at::rollout_steps_max};
    proportional(isv, knob, at::outside_clip, at::rollout_steps_target, false);
}

__device__ __forceinline__ void q_distill_lambda(float* isv) {
    const Knob knob = {at::q_distill_lambda, at::q_distill_lambda_min, at::q_distill_lambda_max};
    proportional(isv, knob, at::distill_kl, at::q_distill_lambda_target, true);
}

__device__ __forceinline__ void kappa(float* isv, float steps, float most) {
    const float factor = power_up_to(isv[at::band_step], steps, most);
    band(isv, {at::kappa, at::kappa_min, at::kappa_max}, at::non_greedy, at::kappa_target, 1 / factor);
}

__device__ __forceinline__ void random_share(float* isv, float steps, float most) {
    const float factor = power_up_to(isv[at::band_step], steps, most);
    band(
        isv, {at::random_share, at::random_share_min, at::random_share_max}, at::return_variety,
        at::random_share_target, 1 / factor);
    float least = isv[at::random_share_novelty] * fminf(isv[at::novelty], isv[at::mean_novelty]);
    if (isv[at::return_high] <= 0) least = fmaxf(least, isv[at::random_share_unpaid] * isv[at::search_left]);
    isv[at::random_share] = fmaxf(isv[at::random_share], fminf(least, isv[at::random_share_max]));
}

__device__ __forceinline__ void per_alpha(float* isv) {
    const float reading = isfinite(isv[at::td_kurtosis]) ? isv[at::td_kurtosis] : 0;
    const float gaussian = isv[at::per_alpha_gaussian];
    const float before = isv[at::per_alpha];
    const float count = isv[at::kurtosis_readings];
    // In doubles, so that "is it a descent?" is not decided by the rounding of the blend.
    const double low = isv[at::per_alpha_min];
    const double high = isv[at::per_alpha_max];
    const double goal = clamped(0.4 + 0.2 * (fmaxf(0, reading - gaussian) / isv[at::per_alpha_lift]), low, high);
    if (before == 0) {
        isv[at::per_alpha] = goal;
        isv[at::per_alpha_descents] = 0;
        return;
    }
    const float sigma = count > 1 ? sqrtf(fmaxf(0, isv[at::kurtosis_deviations]) / (count - 1)) : 0;
    if (reading <= 0 || reading < fmaxf(isv[at::per_alpha_noise_floor], fminf(2 * sigma, gaussian / 2))) return;
    const double weight = fminf(1, fmaxf(isv[at::per_alpha_step], isv[at::per_alpha_blend_floor]));
    const float after = clamped((1 - weight) * before + weight * goal, low, high);
    const float descents = isv[at::per_alpha_descents] = after < before ? fminf(isv[at::per_alpha_descents] + 1, 3) : 0;
    if (after >= before || descents == 3) isv[at::per_alpha] = after;
}

__device__ __forceinline__ void reward_scale(float* isv) {
    if (!(isv[at::return_peak] > 0 && isfinite(isv[at::return_peak]))) return;
    const float goal = clamped(
        1 / (isv[at::reward_scale_headroom] * isv[at::return_peak]), isv[at::reward_scale_min],
        isv[at::reward_scale_max]);
    const bool is_first = isv[at::reward_scale_goal] == 0;
    const Knob knob = {at::reward_scale, at::reward_scale_min, at::reward_scale_max};
    knob.set(isv, is_first ? goal : toward(isv[at::reward_scale], goal, isv[at::reward_scale_rate]));
    isv[at::reward_scale_goal] = goal;
}

__device__ __forceinline__ void support(float* isv) {
    float scale = isv[at::reward_scale];
    if (!isv[at::reward_scale_frozen] && isv[at::reward_scale_goal] > 0)
        scale = fminf(scale, isv[at::reward_scale_goal]);
    const float low = isv[at::return_low] * scale;
    const float high = isv[at::return_high] * scale;
    if (high - low < 1e18f) {
        isv[at::v_min] = fminf(isv[at::v_min], low);
        isv[at::v_max] = fmaxf(isv[at::v_max], high);
    }
}

__device__ __forceinline__ void ppo_ratio_clamp(float* isv) {
    if (!present(isv[at::log_ratio_rms])) return;
    const float goal = expf(fminf(isv[at::ppo_ratio_clamp_sigmas] * isv[at::log_ratio_rms], 20));
    const Knob knob = {at::ppo_ratio_clamp, at::ppo_ratio_clamp_min, at::ppo_ratio_clamp_max};
    knob.set(isv, toward(isv[at::ppo_ratio_clamp], goal, isv[at::ppo_ratio_clamp_rate]));
}

__device__ __forceinline__ void gate_threshold(float* isv, float rate, float steps, float most) {
    if (truncf(isv[at::update_step]) < truncf(isv[at::gate_warmup])) return;
    const float before = isv[at::trade_rate];
    const float target = isv[at::gate_target];
    const float smoothed = isv[at::trade_rate] =
        before == 0 ? rate : before - expm1f(steps * -0.010050336f) * (rate - before);  // ln 0.99
    if (isv[at::gate_threshold_frozen]) return;
    const float tighten = power_up_to(1 / isv[at::gate_adjust], steps, most);
    const float factor = smoothed < 0.2 * target ? 1 / tighten : smoothed > 5.0 * target ? tighten : 1;
    Knob{at::gate_threshold, at::gate_threshold_min, at::gate_threshold_max}.set(isv, isv[at::gate_threshold] * factor);
    Knob{at::gate_long, at::gate_return_min, at::gate_return_max}.set(isv, isv[at::gate_long] * factor);
    Knob{at::gate_short, at::gate_return_min, at::gate_return_max}.set(isv, isv[at::gate_short] * factor);
}

constexpr int COUNT = 11;

// Laws with different numbers touch different knobs, and so may run at the same time.
__device__ __forceinline__ void run(int number, float* isv, const Behaviour& behaviour) {
    const auto most = [&] { return powf(isv[at::lag_step_limit], 1 / isv[at::chunks_in_flight]); };
    switch (number) {
        case 0:
            if (!isv[at::gamma_frozen]) gamma(isv);
            if (!isv[at::n_step_frozen]) n_step(isv);
            if (!isv[at::novelty_frozen]) novelty(isv);
            if (behaviour.steps > 0 && !isv[at::random_share_frozen])
                random_share(isv, behaviour.steps / BEHAVIOUR_STEPS, most());
            break;
        case 1:
            if (!isv[at::tau_frozen]) tau(isv);
            break;
        case 2:
            if (!isv[at::ppo_clip_frozen]) ppo_clip(isv);
            break;
        case 3:
            if (!isv[at::entropy_frozen]) entropy(isv);
            break;
        case 4:
            if (!isv[at::rollout_steps_frozen]) rollout_steps(isv);
            break;
        case 5:
            if (!isv[at::per_alpha_frozen]) per_alpha(isv);
            break;
        case 6:
            if (!isv[at::ppo_ratio_clamp_frozen]) ppo_ratio_clamp(isv);
            break;
        case 7:
            if (!isv[at::q_distill_lambda_frozen]) q_distill_lambda(isv);
            break;
        case 8:
            if (!isv[at::reward_scale_frozen]) reward_scale(isv);
            if (!isv[at::support_frozen]) support(isv);
            break;
        case 9:
            if (behaviour.thompson_actions > 0 && !isv[at::kappa_frozen])
                kappa(isv, behaviour.steps / BEHAVIOUR_STEPS, most());
            break;
        case 10:
            if (behaviour.market_steps > 0)
                gate_threshold(
                    isv, behaviour.closed_trades / behaviour.market_steps, behaviour.market_steps / BEHAVIOUR_STEPS,
                    most());
            break;
    }
}

}  // namespace law

constexpr int SUMMING_WARPS = CONTROL_THREADS / 32 - 2;  // one more takes the kurtosis, and one the actors' sums
constexpr int TOTALS_FIELDS = sizeof(Totals) / sizeof(float);
static_assert(TOTALS_FIELDS <= 32 && law::COUNT <= CONTROL_THREADS / 32);

extern "C" __global__ __launch_bounds__(CONTROL_THREADS) void control(
    float* stored, Counters* counters, const Totals* __restrict__ row_totals, const float* __restrict__ td_errors,
    Behaviour* mailbox) {
    __shared__ float isv[ISV_SIZE], parts[SUMMING_WARPS][32];
    __shared__ Totals totals[2];
    const int warp = warp_index();
    const int lane = lane_index();
    const Behaviour behaviour = *mailbox;
    const long long updates = counters->updates + 1;
    const long long readings = counters->kurtosis_readings + 1;
    float before[ceil_div(ISV_SIZE, CONTROL_THREADS)];
#pragma unroll
    for (int part = 0; part * CONTROL_THREADS < ISV_SIZE; ++part)
        if (const int slot = part * CONTROL_THREADS + threadIdx.x; slot < ISV_SIZE)
            isv[slot] = before[part] = stored[slot];
    __syncthreads();

    // Lane f of a summing warp takes field f of the totals.
    const auto combined = [&](float first, float second) {
        return lane == LARGEST_ERROR_FIELD ? fmaxf(first, second) : first + second;
    };
    if (warp < SUMMING_WARPS) {
        float total = 0;
#pragma unroll 16
        for (int row = warp; row < BATCH; row += SUMMING_WARPS)
            total = combined(total, reinterpret_cast<const float*>(row_totals + row)[min(lane, TOTALS_FIELDS - 1)]);
        parts[warp][lane] = total;
    } else if (warp == SUMMING_WARPS) {
        if (kurtosis(isv, td_errors, PRIORITIZED_ROWS) && lane == 0)
            welford(isv, counters->kurtosis_readings = readings);
    } else if (lane == 0) {
        measure_behaviour(isv, behaviour);
        isv[at::update_step] = counters->updates = updates;
        measure_search(isv);
        *mailbox = {};
    }
    __syncthreads();

    if (warp < 2) {
        float total = 0;
#pragma unroll
        for (int part = 0; part < SUMMING_WARPS; ++part) total = combined(total, parts[part][lane]);
        if (lane < TOTALS_FIELDS) reinterpret_cast<float*>(totals + warp)[lane] = total;
        __syncwarp();
        const Totals& own = totals[warp];  // the compiler may load outside a condition, so never the other warp's
        if (threadIdx.x == 0) measure_values(isv, own);
        if (threadIdx.x == 32) measure_policy(isv, own);
        if (threadIdx.x == 32 && own.skipped_rows > 0) counters->skipped_drawn_rows += (long long)own.skipped_rows;
    }
    __syncthreads();

    if (lane == 0) law::run(warp, isv, behaviour);
    __syncthreads();

#pragma unroll
    for (int part = 0; part * CONTROL_THREADS < ISV_SIZE; ++part)
        if (const int slot = part * CONTROL_THREADS + threadIdx.x; slot < ISV_SIZE && isv[slot] != before[part])
            stored[slot] = isv[slot];
}

// Stores a chunk's sums, which arrive as an argument outside the graph, for the next launch of `control`.
extern "C" __global__ void post_behaviour(Behaviour behaviour, Behaviour* mailbox) { *mailbox = behaviour; }
