// Between an environment's own arrays on the device and the actor's. A thread takes one number.

__device__ __forceinline__ double number_at(Foreign array, long long place) {
    switch (array.kind) {
        case kind::int8: return static_cast<const signed char*>(array.data)[place];
        case kind::int32: return static_cast<const int*>(array.data)[place];
        case kind::int64: return static_cast<const long long*>(array.data)[place];
        case kind::float32: return static_cast<const float*>(array.data)[place];
        case kind::float64: return static_cast<const double*>(array.data)[place];
        default: return static_cast<const unsigned char*>(array.data)[place];
    }
}

__device__ __forceinline__ long long thread_in_grid() { return 1ll * blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" __global__ void read_outcomes(Foreign rewards, Foreign terminated, Foreign truncated, Outcome* outcomes) {
    const long long env = thread_in_grid();
    if (env >= BATCH) return;
    const bool is_over = number_at(terminated, env) != 0;
    outcomes[env] = {number_at(rewards, env), is_over, is_over || number_at(truncated, env) != 0};
}

// One input of an observation, as in Spaces.encode.
__device__ __forceinline__ float encoded(double value, const Encoding& how, Troubles* troubles) {
    if (how.is_whole && !(value >= how.low && value <= how.high && value == floor(value)))
        troubles->outside_space = true;
    if (how.is_category) return value == how.centre;
    const double scaled = (value - how.centre) / how.spread;
    return scaled < -how.limit ? -how.limit : scaled > how.limit ? how.limit : scaled;
}

// Encodes one part of the observations, which has `elements` numbers for each environment and becomes `width` inputs
// from `first` on. The first BATCH sights are where the step led, which `last` holds, if it is given, for an episode
// that has ended. The next BATCH are what the environments show now.
extern "C" __global__ void encode(
    Foreign shown, Foreign last, int elements, int first, int width, const Encoding* encodings, const Outcome* outcomes,
    Sight* sights, Troubles* troubles) {
    const long long env = thread_in_grid() / width;
    const int input = first + thread_in_grid() % width;
    if (env >= BATCH) return;
    const Encoding how = encodings[input];
    const long long place = env * elements + how.element;
    const float now = encoded(number_at(shown, place), how, troubles);
    const bool has_restarted = last.data && outcomes[env].ended;
    sights[env].inputs[input] = has_restarted ? encoded(number_at(last, place), how, troubles) : now;
    sights[BATCH + env].inputs[input] = now;
}

// Narrows the legal actions of a Discrete space to those of one mask, as in ActionSpace.legal. The `first` mask starts
// from all. `last` is the mask of an episode's last observation, if the episode has `restarted`, and a mask that is
// null allows everything. A warp takes each of the 2 × BATCH sights.
extern "C" __global__ void read_mask(
    Foreign shown, Foreign last, int restarted, int first, const Outcome* outcomes, Sight* sights) {
    const int place = warp_in_grid();
    const int env = place % BATCH;
    if (place >= 2 * BATCH) return;
    const Foreign mask = place < BATCH && restarted && outcomes[env].ended ? last : shown;
    bool* const legal = sights[place].legal;
    const auto any = [](auto holds) {
        bool found = false;
        for (int action = lane_index(); action < ACTIONS; action += 32) found |= holds(action);
        return __ballot_sync(ALL_LANES, found) != 0;
    };
    const auto is_given = [&](int action) { return mask.data && number_at(mask, 1ll * env * ACTIONS + action) != 0; };
    const bool has_any = any(is_given);
    const auto is_in_both = [&](int action) { return (first || legal[action]) && (!has_any || is_given(action)); };
    const bool agree = any(is_in_both);
    for (int action = lane_index(); action < ACTIONS; action += 32) legal[action] = !agree || is_in_both(action);
}

// Writes one leaf of the actions, as in ActionSpace.decoded. `table` has its `elements` numbers, of `bytes` each, for
// every column of the head. Its first element follows the dimension `first`, or all do if the head is joint.
extern "C" __global__ void decode(
    const int* columns, const unsigned char* table, int first, int elements, int bytes, unsigned char* actions) {
    const long long env = thread_in_grid() / elements;
    const int element = thread_in_grid() % elements;
    if (env >= BATCH) return;
    const int column = columns[env * DIMENSIONS + min(first + element, DIMENSIONS - 1)];
    for (int byte = 0; byte < bytes; ++byte)
        actions[thread_in_grid() * bytes + byte] = table[(column * elements + element) * bytes + byte];
}
