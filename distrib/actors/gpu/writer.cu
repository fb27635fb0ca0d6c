// Cutting each environment's steps into pages, as in actors/writer.py. A block takes an environment.
// Each environment goes round a ring of OPEN_PAGES pages, from which `gather` takes those that are full.

// Writes an observation and its legal actions into a page, as PageFormat.put_observations does.
__device__ __forceinline__ void put(Page& page, int step, const Sight& sight, int age, Troubles* troubles) {
    for (int column = threadIdx.x; column < ACTIONS; column += blockDim.x)
        page.legal[step][column] = sight.legal[column];
    for (int input = threadIdx.x; input < INPUTS; input += blockDim.x)
        page.observations[step][input] = sight.inputs[WIDTH - INPUTS + input];
#if HAS_FRAMES
    constexpr int FRAME = (WIDTH - INPUTS) / STACK;
    constexpr int NEWEST = STACK - 1;
    const int oldest = NEWEST - age;
    for (int pixel = threadIdx.x; pixel < FRAME; pixel += blockDim.x) {
        page.frames[step + NEWEST][pixel] = sight.inputs[NEWEST * FRAME + pixel];
#pragma unroll
        for (int place = NEWEST - 1; place >= 0; --place) {
            const auto shown = sight.inputs[place * FRAME + pixel];
            if (step == 0) page.frames[place][pixel] = shown;
            const auto stored = ZERO_PADDED && place < oldest ? 0 : page.frames[step + max(place, oldest)][pixel];
            if (shown != stored) troubles->stack_broken = true;
        }
    }
    if (threadIdx.x == 0) page.ages[step] = age;
#endif
}

// FIRST writes the first observations. STEP completes the row whose action has been chosen. RESTART follows it where
// episodes begin again in the step that ends them, and writes the row between the two.
extern "C" __global__ void record(
    int moment, const Sight* sights, const Outcome* outcomes, Player* players, Page* pages, Troubles* troubles) {
    const int env = blockIdx.x;
    Player player = players[env];
    if (moment == RESTART && !player.resetting) return;
    __syncthreads();  // every thread has read the player
    if (moment != FIRST) {
        const Outcome outcome = moment == STEP ? outcomes[env] : Outcome{};
        Page& page = page_of(pages, player, env);
        const int step = step_of(player);
        if (threadIdx.x == 0) {
            page.rewards[step] = outcome.reward;
            page.terminated[step] = outcome.terminated;
            page.valid[step] = !player.resetting;
        }
        if (moment == RESTART && threadIdx.x == 0) {
            page.log_probs[step] = 0;
            for (int dimension = 0; dimension < DIMENSIONS; ++dimension)
                reinterpret_cast<int*>(page.actions)[step * DIMENSIONS + dimension] = 0;
        }
        player.age = player.resetting ? 0 : min(player.age + 1, OLDEST_AGE);
        put(page, step + 1, sights[env], player.age, troubles);
        player.row = (player.row + 1) % (OPEN_PAGES * PAGE_STEPS);
        player.resetting = outcome.ended;
        if (moment == STEP) {
            player.ended = outcome.ended;
            player.clock += 1;
        }
    }
    if (step_of(player) == 0) put(page_of(pages, player, env), 0, sights[env], player.age, troubles);
    if (threadIdx.x == 0) players[env] = player;
}

// Copies the listed pages into consecutive places. A block takes a page.
extern "C" __global__ void gather(const Page* __restrict__ pages, const int* listed, Page* __restrict__ chunk) {
    const auto* from = reinterpret_cast<const unsigned long long*>(pages + listed[blockIdx.x]);
    auto* to = reinterpret_cast<unsigned long long*>(chunk + blockIdx.x);
    for (int word = threadIdx.x; word < int(sizeof(Page) / 8); word += blockDim.x) to[word] = from[word];
}
