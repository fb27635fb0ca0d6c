// The wide sum tree. A node has 256 children, which a warp reads in two loads, so 16 million rows take three levels.
//
// Each kernel takes a list of groups of leaves, a warp for each. Two warps may get the same group: they then
// write the same values, as a parent is always recomputed from its children.

struct Children {
    float values[8];

    __device__ __forceinline__ static Children load(const float* level, int node) {
        const float4* quads = reinterpret_cast<const float4*>(level + size_t(node) * FANOUT) + 2 * lane_index();
        const float4 first = quads[0], second = quads[1];
        return {{first.x, first.y, first.z, first.w, second.x, second.y, second.z, second.w}};
    }

    __device__ __forceinline__ float lane_total() const {
        return ((values[0] + values[1]) + (values[2] + values[3])) +
               ((values[4] + values[5]) + (values[6] + values[7]));
    }
};

extern "C" __global__ void raise_leaves(Pool pool, const int* groups, int count, const float* alpha, const float* isv) {
    if (warp_in_grid() >= count) return;
    const int group = groups[warp_in_grid()];
    const float exponent = *alpha;
    const float floor = isv[at::priority_floor];
    Children leaves = Children::load(pool.errors, group);
#pragma unroll
    for (float& leaf : leaves.values) leaf = leaf >= 0 ? __powf(leaf + floor, exponent) : 0;
    float4* quads = reinterpret_cast<float4*>(pool.tree + size_t(group) * FANOUT) + 2 * lane_index();
    quads[0] = make_float4(leaves.values[0], leaves.values[1], leaves.values[2], leaves.values[3]);
    quads[1] = make_float4(leaves.values[4], leaves.values[5], leaves.values[6], leaves.values[7]);
    const float total = lanes_sum(leaves.lane_total());
    if (lane_index() == 0) pool.tree[pool.level_starts[1] + group] = total;
}

// Recomputes the groups' ancestors on one level, from 2 up. `level` and `below` are where it and the one below start.
extern "C" __global__ void sum_level(const float* below, float* level, const int* groups, int count, int shift) {
    if (warp_in_grid() >= count) return;
    const int node = groups[warp_in_grid()] >> shift;
    const float total = lanes_sum(Children::load(below, node).lane_total());
    if (lane_index() == 0) level[node] = total;
}

struct Drawn {
    int child;
    float value;
};

// Draws a child with chance in proportion to its value. Rounding can never pick a zero, unless all are zero.
__device__ __forceinline__ Drawn draw_child(const float* level, int node, float uniform) {
    const Children children = Children::load(level, node);
    const float own = children.lane_total();
    float through = own;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        const float earlier = __shfl_up_sync(ALL_LANES, through, distance);
        if (lane_index() >= distance) through += earlier;
    }
    const float goal = uniform * __shfl_sync(ALL_LANES, through, 31);
    float edge = __shfl_up_sync(ALL_LANES, through, 1);
    if (lane_index() == 0) edge = 0;

    // The last child that is not zero and starts at or before the goal.
    Drawn drawn = {0, 0};
#pragma unroll
    for (int child = 0; child < 8; ++child) {
        if (children.values[child] > 0 && edge <= goal) drawn = {lane_index() * 8 + child, children.values[child]};
        edge += children.values[child];
    }
    const int winner = 31 - __clz(__ballot_sync(ALL_LANES, drawn.value > 0) | 1);
    return {__shfl_sync(ALL_LANES, drawn.child, winner), __shfl_sync(ALL_LANES, drawn.value, winner)};
}
