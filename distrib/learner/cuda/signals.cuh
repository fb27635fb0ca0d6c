// From an update's totals, and the actors' sums, to the signals that the controllers read.

constexpr float LARGEST = 3e38f;

__device__ __forceinline__ bool present(float signal) { return signal >= 0 && isfinite(signal); }

// A moving average that starts at its first observation, and ignores one that is not finite.
__device__ __forceinline__ float blended(float average, float observed, float weight) {
    if (!(fabsf(observed) <= LARGEST)) return average;
    observed = fmaxf(observed, 0);
    return present(average) ? average + weight * (observed - average) : observed;
}

__device__ __forceinline__ void average(float* isv, int slot, float total, float rows) {
    if (rows > 0) isv[slot] = blended(isv[slot], total * __frcp_rn(rows), isv[at::signal_rate]);
}

__device__ __forceinline__ void measure_values(float* isv, const Totals& totals) {
    average(isv, at::value_loss, totals.value_loss, fminf(totals.prioritized_rows, 1));
    average(isv, at::new_row_error, totals.largest_error, fminf(totals.prioritized_rows, 1));
    average(isv, at::td_error, totals.td_error, totals.prioritized_rows);
    average(isv, at::target_gap, totals.target_gap, totals.prioritized_rows);
    average(isv, at::clipped_mass, totals.clipped_mass, totals.prioritized_rows);
    average(isv, at::forecast_loss, totals.forecast_loss, totals.labelled_weight);
    if (isv[at::td_error] > 0) isv[at::target_lag] = fminf(isv[at::target_gap] / isv[at::td_error], LARGEST);
    if (totals.used_rows > 0) isv[at::mean_q] = totals.mean_q / totals.used_rows;
}

__device__ __forceinline__ void measure_policy(float* isv, const Totals& totals) {
    average(isv, at::advantage_square, totals.advantage_square, totals.fresh_rows);
    average(isv, at::policy_kl, totals.policy_kl, totals.fresh_rows);
    average(isv, at::outside_clip, totals.outside_clip, totals.fresh_rows);
    average(isv, at::policy_entropy, totals.policy_entropy, totals.choice_rows);
    average(isv, at::distill_kl, totals.distill_kl, totals.used_rows);
    if (totals.fresh_rows > 0) {
        const float rms = isv[at::log_ratio_rms];
        const float square =
            blended(copysignf(rms * rms, rms), totals.log_ratio_square / totals.fresh_rows, isv[at::signal_rate]);
        isv[at::log_ratio_rms] = copysignf(sqrtf(fabsf(square)), square);
        if (fabsf(totals.ppo_loss) <= LARGEST) isv[at::ppo_loss] = totals.ppo_loss / totals.fresh_rows;
    }
}

__device__ __forceinline__ void measure_behaviour(float* isv, const Behaviour& behaviour) {
    if (behaviour.episodes > 0) {
        const float weight = 1 - powf(1 - isv[at::episode_length_rate], behaviour.episodes);
        isv[at::episode_length] =
            blended(isv[at::episode_length], behaviour.episode_steps / behaviour.episodes, weight);
        if (behaviour.episode_squares <= LARGEST) {
            const float before = isv[at::episode_return_mean];
            const float observed = behaviour.episode_returns / behaviour.episodes;
            const float mean = isv[at::episode_return_mean] =
                present(isv[at::episode_return_square]) ? before + weight * (observed - before) : observed;
            const float square = isv[at::episode_return_square] =
                blended(isv[at::episode_return_square], behaviour.episode_squares / behaviour.episodes, weight);
            isv[at::return_variety] = square > 0 ? sqrtf(fmaxf(1 - mean * mean / square, 0)) : 0;
        }
    }
    if (behaviour.thompson_actions > 0) isv[at::non_greedy] = behaviour.non_greedy_actions / behaviour.thompson_actions;
    if (behaviour.market_steps > 0) isv[at::gated_share] = behaviour.gated_steps / behaviour.market_steps;
    if (behaviour.steps > 0) {
        const float decay = powf(isv[at::return_decay], behaviour.steps / BEHAVIOUR_STEPS);
        isv[at::return_high] = fmaxf(isv[at::return_high] * decay, fminf(behaviour.return_high, LARGEST));
        isv[at::return_low] = fminf(isv[at::return_low] * decay, fmaxf(behaviour.return_low, -LARGEST));
        isv[at::return_peak] = fmaxf(isv[at::return_high], -isv[at::return_low]);
    }
}
