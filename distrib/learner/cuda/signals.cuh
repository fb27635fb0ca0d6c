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

__device__ __forceinline__ void measure_search(float* isv) {
    const float planned = isv[at::planned_updates] * isv[at::search_until];
    const float spent = planned > 0 ? (isv[at::update_step] + isv[at::update_offset]) / planned : 0;
    isv[at::search_left] = clamped(2 - 2 * spent, 0.f, 1.f);
}

// The standard deviation over the root mean square.
__device__ __forceinline__ float variety_of(float mean, float square) {
    return square > 0 ? sqrtf(fmaxf(1 - mean * mean / square, 0)) : 0;
}

__device__ __forceinline__ void measure_episodes(float* isv, const Behaviour& behaviour) {
    const float count = behaviour.episodes;
    const float seen = isv[at::episodes_seen] += count;
    float weight = fmaxf(1 - powf(1 - isv[at::episode_length_rate], count), count / seen);
    isv[at::episode_length] = blended(isv[at::episode_length], behaviour.episode_steps / count, weight);
    isv[at::rewards_per_episode] = blended(isv[at::rewards_per_episode], behaviour.episode_rewards / count, weight);
    if (!(behaviour.episode_squares + behaviour.early_squares + behaviour.steady_squares <= LARGEST)) return;
    if (!present(isv[at::episode_return_square])) weight = 1;
    const auto average = [&](int slot, float total) { return isv[slot] += weight * (total / count - isv[slot]); };

    const float mean = average(at::episode_return_mean, behaviour.episode_returns);
    const float square = isv[at::episode_return_square] =
        blended(isv[at::episode_return_square], behaviour.episode_squares / count, weight);
    const float variety = isv[at::return_variety] = variety_of(mean, square);
    const auto correlation = [&](float other_mean, float other_square, float product) {
        const float other_variety = variety_of(other_mean, other_square);
        const bool is_telling = fminf(variety, other_variety) > LEAST_VARIETY && seen >= FEWEST_EPISODES;
        const float spreads = variety * sqrtf(square) * other_variety * sqrtf(fmaxf(other_square, 0));
        return is_telling ? clamped((product - mean * other_mean) / spreads, -1.f, 1.f) : 0;
    };

    const float early = correlation(
        average(at::early_return_mean, behaviour.early_returns),
        average(at::early_return_square, behaviour.early_squares),
        average(at::early_return_product, behaviour.early_products));
    const float steady = correlation(
        average(at::steady_return_mean, behaviour.steady_returns),
        average(at::steady_return_square, behaviour.steady_squares),
        average(at::steady_return_product, behaviour.steady_products));
    isv[at::foresight] = fmaxf(early, steady);
}

__device__ __forceinline__ void measure_behaviour(float* isv, const Behaviour& behaviour) {
    if (behaviour.episodes > 0) measure_episodes(isv, behaviour);
    if (behaviour.thompson_actions > 0) isv[at::non_greedy] = behaviour.non_greedy_actions / behaviour.thompson_actions;
    if (behaviour.market_steps > 0) isv[at::gated_share] = behaviour.gated_steps / behaviour.market_steps;
    if (behaviour.steps > 0) {
        const float decay = powf(isv[at::return_decay], behaviour.steps / BEHAVIOUR_STEPS);
        isv[at::return_high] = fmaxf(isv[at::return_high] * decay, fminf(behaviour.return_high, LARGEST));
        isv[at::return_low] = fminf(isv[at::return_low] * decay, fmaxf(behaviour.return_low, -LARGEST));
        isv[at::return_peak] = fmaxf(isv[at::return_high], -isv[at::return_low]);
    }
}
