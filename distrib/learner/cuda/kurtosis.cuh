// The streaming kurtosis of the TD errors, and the variance of its readings. Fourth powers need doubles.

// Adds a batch to the running kurtosis, by a whole warp; lane 0 writes. Says whether the batch gave a reading.
__device__ __forceinline__ bool kurtosis(float* isv, const float* samples, int count) {
    const double old_mean = isv[at::td_mean];
    const double old_second = isv[at::td_m2];
    const double old_fourth = isv[at::td_m4];
    double total = 0;
    int finite = 0;
#pragma unroll 8
    for (int i = lane_index(); i < count; i += 32)
        if (const float sample = samples[i]; isfinite(sample)) total += sample, ++finite;
    total = lanes_sum(total);
    finite = lanes_sum(finite);
    if (finite == 0) return false;

    const double weight = old_mean == 0 && old_second == 0 ? 1 : 0.05;
    const double share = weight / finite;
    const double mean = (1 - weight) * old_mean + share * total;
    double second = 0;
    double fourth = 0;
#pragma unroll 8
    for (int i = lane_index(); i < count; i += 32) {
        const float sample = samples[i];
        const double square = isfinite(sample) ? (sample - mean) * (sample - mean) : 0;
        second += square;
        fourth += square * square;
    }
    second = (1 - weight) * old_second + share * lanes_sum(second);
    fourth = (1 - weight) * old_fourth + share * lanes_sum(fourth);
    if (!isfinite(float(mean)) || !isfinite(float(second)) || !isfinite(float(fourth))) return false;
    __syncwarp();
    if (lane_index() == 0) {
        isv[at::td_mean] = mean;
        isv[at::td_m2] = second;
        isv[at::td_m4] = fourth;
        isv[at::td_kurtosis] = second > 1e-18 + 1e-10 * mean * mean ? fmin(fourth / (second * second), 1e4) : 0;
    }
    return true;
}

__device__ __forceinline__ void welford(float* isv, long long readings) {
    const float distance = isv[at::td_kurtosis] - isv[at::kurtosis_mean];
    isv[at::kurtosis_readings] = readings;
    isv[at::kurtosis_mean] += distance / readings;
    isv[at::kurtosis_deviations] += distance * (isv[at::td_kurtosis] - isv[at::kurtosis_mean]);
}
