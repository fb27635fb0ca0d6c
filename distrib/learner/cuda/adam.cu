// Clipped Adam and the target network's step, on FP32 master weights, over the tiles of gradients.cu.
// Each block then writes the FP16 copies of its tile that the next passes read.

// Adam's step size. It shrinks as the run ends: large steps learn fast, but leave the greedy policy jittering.
__device__ __forceinline__ float step_size(const float* isv, float update) {
    const float planned = isv[at::planned_updates];
    const float cooling = planned * isv[at::cooldown];
    const float left = planned - (update + isv[at::update_offset]);
    const float warmth = cooling > 0 ? clamped(left / cooling, COLDEST, 1.f) : 1;
    return isv[at::learning_rate] * warmth;
}

// The values that one update uses, with Adam's bias corrections folded into its step size and its epsilon.
__device__ __forceinline__ Step next_step(const float* isv, float update) {
    const float rate = step_size(isv, update);
    const float root_correction = sqrtf(-expm1f(update * LOG_SECOND_DECAY));
    Step step;
    step.alpha = isv[at::per_alpha];
    step.tau = isv[at::tau];
    step.size = rate * root_correction / -expm1f(update * LOG_FIRST_DECAY);
    step.epsilon = ADAM_EPSILON * root_correction;
    step.gradient_clip = isv[at::gradient_clip];
    step.decay = rate * isv[at::weight_decay];
    return step;
}

// Writes a tile's new weights into the FP16 copies of the online and the target network.
__device__ __forceinline__ void publish(
    const Tile& tile, const float (&weights)[TILE_PARTS], const float (&targets)[TILE_PARTS], Packed online,
    Packed target, Half* transposed_weights) {
    __shared__ float online_tile[32][33], target_tile[32][33];
    if (tile.left < 0) {
        if (threadIdx.x < 32) {
            online.vectors[tile.packed + threadIdx.x] = weights[0];
            target.vectors[tile.packed + threadIdx.x] = targets[0];
        }
        return;
    }
#pragma unroll
    for (int part = 0; part < TILE_PARTS; ++part) {
        online_tile[part * WARPS + warp_index()][lane_index()] = weights[part];
        target_tile[part * WARPS + warp_index()][lane_index()] = targets[part];
    }
    __syncthreads();

    // A copy of this tile is two tiles of weights, of 64 fragments each. Half of the threads take the target's.
    const int number = threadIdx.x % 64;
    const int first = threadIdx.x / 64 % 2 * 16;
    const bool is_online = threadIdx.x < 128;
    const auto place = [&](Half* corner, int inner) -> uint4& {
        return reinterpret_cast<uint4*>(corner + first * inner)[number];
    };
    const auto& values = is_online ? online_tile : target_tile;
    place((is_online ? online : target).weights + tile.packed, tile.left_columns) =
        weight_fragment(number, [&](int output, int input) { return values[input][first + output]; });
    if (is_online && tile.backward_columns > 0)
        place(transposed_weights + tile.transposed, tile.right_columns) = weight_fragment(
            number,
            [&](int input, int output) { return output < tile.backward_columns ? values[first + input][output] : 0; });
}

extern "C" __global__ __launch_bounds__(THREADS) void adam(
    const Tile* __restrict__ tiles, const float* gradient, const float* tile_squares,
    const Step* __restrict__ step_values, Masters masters, Packed online, Packed target, Half* transposed_weights,
    Counters* counters) {
    const Tile tile = tiles[blockIdx.x];
    const Step step = *step_values;
    float gradients[TILE_PARTS] = {}, firsts[TILE_PARTS] = {}, seconds[TILE_PARTS] = {}, weights[TILE_PARTS] = {},
          targets[TILE_PARTS] = {};
#pragma unroll
    for (int part = 0; part < TILE_PARTS; ++part) {
        const int i = flat_index(tile, part);
        if (i < 0) continue;
        firsts[part] = masters.first_moment[i];
        seconds[part] = masters.second_moment[i];
        weights[part] = masters.weights[i];
        targets[part] = masters.target[i];
    }

    take_turn();
#pragma unroll
    for (int part = 0; part < TILE_PARTS; ++part)
        if (const int i = flat_index(tile, part); i >= 0) gradients[part] = gradient[i];
    float squares = 0;
    for (int i = threadIdx.x; i < TILES; i += THREADS) squares += tile_squares[i];
    const float norm = sqrtf(block_sum(squares));
    if (blockIdx.x == 0 && threadIdx.x == 0) {
        if (isfinite(norm)) counters->skipped_in_a_row = 0;
        else {
            counters->skipped_in_a_row += 1;
            counters->skipped_updates += 1;
        }
    }
    if (!isfinite(norm)) return;
    const float shrink = step.gradient_clip / fmaxf(norm, step.gradient_clip);
    const float decay = tile.left < 0 ? 0 : step.decay;

#pragma unroll
    for (int part = 0; part < TILE_PARTS; ++part) {
        const int i = flat_index(tile, part);
        if (i < 0) continue;
        const float clipped = gradients[part] * shrink;
        const float first = masters.first_moment[i] = FIRST_DECAY * firsts[part] + FIRST_SHARE * clipped;
        const float second = masters.second_moment[i] = SECOND_DECAY * seconds[part] + SECOND_SHARE * clipped * clipped;
        masters.weights[i] = weights[part] -=
            step.size * __fdividef(first, sqrtf(second) + step.epsilon) + decay * weights[part];
        masters.target[i] = targets[part] += step.tau * (weights[part] - targets[part]);
    }
    publish(tile, weights, targets, online, target, transposed_weights);
}

// Writes only the FP16 copies, after the host has written the master weights.
extern "C" __global__ __launch_bounds__(THREADS) void pack(
    const Tile* tiles, Masters masters, Packed online, Packed target, Half* transposed_weights) {
    const Tile tile = tiles[blockIdx.x];
    float weights[TILE_PARTS] = {}, targets[TILE_PARTS] = {};
#pragma unroll
    for (int part = 0; part < TILE_PARTS; ++part)
        if (const int i = flat_index(tile, part); i >= 0) {
            weights[part] = masters.weights[i];
            targets[part] = masters.target[i];
        }
    publish(tile, weights, targets, online, target, transposed_weights);
}
