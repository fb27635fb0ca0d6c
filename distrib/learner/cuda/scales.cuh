// From a raw observation to the network's input, as in model/scales.py. The centre is subtracted in FP32, before
// anything is rounded to FP16, so an input that varies little around a large value keeps its digits.

__device__ __forceinline__ float scaled(float raw, Scale scale) {
    if (scale.spread == AS_IS) return raw;
    return clamped((raw - scale.centre) * __frcp_rn(scale.spread), -SCALED_LIMIT, SCALED_LIMIT);
}

// Writes one row of the first layer's input, by a warp. `scales` has the image's planes first.
//
// A number that passes as it is can be beyond FP16, which ends at 65,504. So a large row is divided by a power of two,
// which loses no bits, and the first layer multiplies its sums by it again. Returns that power.
template <class Observation>
__device__ __forceinline__ float stage_observation(
    const Observation* observation, const Scale* scales, bool valid, Half* inputs, int row) {
    const auto value_at = [&](int input) {
        return input < INPUTS ? scaled(observation[input], scales[PLANES + input]) : 0;
    };
    const auto pair_at = [&](int input) { return make_float2(value_at(input), value_at(input + 1)); };
    const int first = 2 * lane_index();
    const float2 first_pair = pair_at(first);  // all that this lane has of a short observation, so it is kept
    float most = fmaxf(fabsf(first_pair.x), fabsf(first_pair.y));
#pragma unroll 4
    for (int input = first + 64; input < INPUTS; input += 64) {
        const float2 pair = pair_at(input);
        most = fmaxf(most, fmaxf(fabsf(pair.x), fabsf(pair.y)));
    }
    const int excess = valid ? max((__float_as_int(lanes_max(most)) >> 23) - 127 - 3, 0) : 0;
    const float shrink = __int_as_float((127 - excess) << 23);
#pragma unroll 4
    for (int input = first; input < INPUTS; input += 64) {
        const float2 pair = input == first ? first_pair : pair_at(input);
        *reinterpret_cast<HalfPair*>(inputs + tiled(row, FEATURES + input, LAYERS[0].inner)) =
            valid ? to_halves(pair.x * shrink, pair.y * shrink) : 0;
    }
    return __int_as_float((127 + excess) << 23);
}
