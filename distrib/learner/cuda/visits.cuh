// Counts of how often the pool holds each observation. visits.py gives the reasons.

// This lane's part of the hash of `count` numbers, which follow `first` others.
template <class Number>
__device__ __forceinline__ unsigned long long hash_part(const Number* numbers, int count, int first) {
    unsigned long long hash = 0;
    for (int place = lane_index(); place < count; place += 32) {
        const unsigned bits = sizeof(Number) == 1 ? unsigned(numbers[place]) : __float_as_int(numbers[place]);
        hash += bits * mixed((first + place + 1) * GOLDEN);
    }
    return hash;
}

// The cell of the observation at `step`. Every lane of the warp must call it.
__device__ __forceinline__ unsigned cell_of(const Page& page, int step, const Pool& pool) {
    unsigned long long hash = 0;
    if constexpr (INPUTS > 0) hash += hash_part(page.observations[step], INPUTS, 0);
#if HAS_FRAMES
    hash += hash_part(page.frames[step + STACK - 1], sizeof page.frames[0] / sizeof page.frames[0][0], INPUTS);
#endif
    const unsigned long long table_size = 1ull * CELLS_PER_ROW * PAGE_STEPS * pool.slots;
    return 1 + unsigned((mixed(lanes_sum(hash)) >> 32) * (table_size - 1) >> 32);
}

__device__ __forceinline__ float novelty_of(int visits) {
    return fmaxf(1 - log2f(max(visits, 1)) / KNOWN_DOUBLINGS, 0);
}

// Adds `change` visits to a cell, and returns what that adds to the pool's novelty.
__device__ __forceinline__ long long visit(const Pool& pool, unsigned cell, int change) {
    if (cell == NO_CELL) return 0;
    const auto total = [](int visits) { return (long long)(novelty_of(visits) * visits * NOVELTY_UNITS); };
    const int before = atomicAdd(pool.visits + cell, change);
    return total(before + change) - total(before);
}
