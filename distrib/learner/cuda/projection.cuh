// The categorical projection of C51, by one warp.
//
// Each lane gathers what its own atoms receive, where a scatter would need atomic adds in no fixed order.

struct Projection {
    Spread<ATOMS> mass;  // zero if not valid
    float clipped_mass;
    bool valid;
};

__device__ __forceinline__ Projection
project(const Spread<ATOMS>& mass, float scaled_return, float discount, Support support) {
    Projection result = {};
    result.valid = __all_sync(ALL_LANES, isfinite(scaled_return) && isfinite(mass[0]));
    if (!result.valid) return result;
    discount = clamped(discount, 0.f, 1.f);

    Spread<ATOMS> positions = {};
    result.clipped_mass = mass.sum([&](int part, int atom) {
        const float moved = scaled_return + discount * support(atom);
        positions[part] = clamped((moved - support.low) / support.spacing, 0.f, ATOMS - 1.f);
        return moved < support.low || moved > support.high ? mass[part] : 0;
    });
#pragma unroll
    for (int giver = 0; giver < ATOMS; ++giver) {
        const float gift = __shfl_sync(ALL_LANES, mass[giver / 32], giver % 32);
        const float position = __shfl_sync(ALL_LANES, positions[giver / 32], giver % 32);
#pragma unroll
        for (int part = 0; part < mass.PARTS; ++part)
            result.mass[part] += gift * __saturatef(1 - fabsf(position - mass.index(part)));
    }
    return result;
}
