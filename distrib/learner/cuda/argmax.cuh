// From logits to expected values, and to the greedy legal action.

struct Support {
    float low, high, spacing;

    __device__ __forceinline__ explicit Support(const float* isv)
        : low(isv[at::v_min]), high(isv[at::v_max]), spacing((high - low) / (ATOMS - 1)) {}

    __device__ __forceinline__ float operator()(int atom) const {
        return atom == ATOMS - 1 ? high : low + atom * spacing;
    }
};

// The softmax of logits that are padded with -inf. It is all NaN if one is NaN or +inf, or if all are -inf.
template <int SIZE, int LANES>
__device__ __forceinline__ Spread<SIZE, LANES> softmax(Spread<SIZE, LANES> logits) {
    const float most = logits.largest();
    const float share = 1 / logits.sum([&](int part, int) { return logits[part] = __expf(logits[part] - most); });
#pragma unroll
    for (int part = 0; part < logits.PARTS; ++part) logits[part] = logits.index(part) < SIZE ? logits[part] * share : 0;
    return logits;
}

template <int SIZE, int LANES>
__device__ __forceinline__ Spread<SIZE, LANES> log_softmax(Spread<SIZE, LANES> logits) {
    const float most = logits.largest();
    const float log_total = __logf(logits.sum([&](int part, int) { return __expf(logits[part] - most); }));
    logits.each([&](int part, int) { logits[part] = logits[part] - most - log_total; });
    return logits;
}

template <int LANES, class AtomValues>
__device__ __forceinline__ float expected_value(const Spread<ATOMS, LANES>& mass, AtomValues atom_value) {
    return mass.sum([&](int part, int atom) { return mass[part] * atom_value(atom); });
}

// Half a warp takes a row. It spreads over the actions first, and over the atoms with the lanes that remain.
constexpr int LANES_PER_ACTION = ACTIONS > 8 ? 1 : ACTIONS > 4 ? 2 : ACTIONS > 2 ? 4 : 8;

// Writes a row's expected values, and returns the mean gap between the best legal one and the others, or NaN.
template <class AtomValues>
__device__ __forceinline__ float row_values(const float* logits, const bool* legal, AtomValues support, float* values) {
    float best = -INFINITE;
    float total = 0;
    float choices = 0;
    for (int first = 0; first < ACTIONS; first += 16 / LANES_PER_ACTION) {
        const int wanted = first + threadIdx.x % 16 / LANES_PER_ACTION;
        const int action = min(wanted, ACTIONS - 1);
        const bool is_legal = legal[action];
        const float value =
            expected_value(softmax(Spread<ATOMS, LANES_PER_ACTION>::load(logits + action * ATOMS, -INFINITE)), support);
        if (wanted < ACTIONS && threadIdx.x % LANES_PER_ACTION == 0) {
            values[action] = value;
            if (is_legal) {
                best = fmaxf(best, value);
                total += value;
                choices += 1;
            }
        }
    }
    best = lanes_max<16>(best);
    total = lanes_sum<16>(total);
    choices = lanes_sum<16>(choices);
    return choices > 1 && isfinite(total) ? fmaxf(choices * best - total, 0) / (choices - 1) : NOT_A_NUMBER;
}

struct Best {
    int action;  // -1 if no action is both legal and finite
    float score;
};

// Finds the one of `count` actions that is legal and has the highest finite score, by a whole warp. The first of equal
// scores wins.
__device__ __forceinline__ Best best_legal(const float* scores, const bool* legal, int count = WIDEST) {
    const auto usable = Spread<WIDEST>::of(
        [&](int action) {
            if (action >= count) return -INFINITE;
            const float score = scores[action];
            return legal[action] && isfinite(score) ? score : -INFINITE;
        },
        -INFINITE);
    const float most = usable.largest();
    int first = WIDEST;
    usable.each([&](int part, int action) { first = usable[part] == most ? min(first, action) : first; });
    first = __reduce_min_sync(ALL_LANES, first);
    return {most > -INFINITE ? first : -1, most};
}
