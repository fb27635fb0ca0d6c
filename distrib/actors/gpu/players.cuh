// Where an environment stands in its pages, and its random numbers. BATCH is the number of environments.

__device__ __forceinline__ Page& page_of(Page* pages, const Player& player, int env) {
    return pages[player.row / PAGE_STEPS * BATCH + env];
}

__device__ __forceinline__ int step_of(const Player& player) { return player.row % PAGE_STEPS; }

// At each step, an environment has random numbers for every column of the head, and then for every dimension.
enum ColumnStream { ATOM_LEVEL, GUMBEL, RANDOM_PICK };
enum DimensionStream { HOLD_START, HOLD_LENGTH, EPISODE_START, SETTLED };

__device__ __forceinline__ unsigned long long bits_for(
    unsigned long long seed, const Player& player, int env, int owner, int stream) {
    return random_bits(seed, player.clock, env * (ACTIONS + DIMENSIONS) + owner, stream);
}

// The choices of one dimension, over half a warp.
using Options = Spread<WIDEST, 16>;
