// Pages enter the pool, a block for each. A row with a number that is not finite stops being valid.

extern "C" __global__ void insert(
    Pool pool, const Page* pages, const Place* places, int new_pages, Filled filled_after, const float* isv,
    Filled* filled, Counters* counters, Novelty* novelty, int* groups) {
    __shared__ bool seen[PAGE_STEPS + 1];
    __shared__ unsigned cells[PAGE_STEPS + 1];
    const Page& page = pages[blockIdx.x];
    const Place place = places[blockIdx.x];
    Page* const resident = pool.pages + place.slot;
    Page* const fresh = place.fresh_slot >= 0 ? pool.pages + pool.slots + place.fresh_slot : nullptr;

    for (int word = threadIdx.x; word < int(sizeof(Page) / 8); word += blockDim.x) {
        const unsigned long long bits = reinterpret_cast<const unsigned long long*>(&page)[word];
        reinterpret_cast<unsigned long long*>(resident)[word] = bits;
        if (fresh) reinterpret_cast<unsigned long long*>(fresh)[word] = bits;
    }
    for (int step = warp_index(); step <= PAGE_STEPS; step += blockDim.x / 32) {
        bool finite = true;
        for (int input = lane_index(); input < INPUTS; input += 32)
            finite &= isfinite(float(page.observations[step][input]));
#if FLOAT_FRAMES  // float frames are never stacked
        for (int pixel = lane_index(); pixel < int(sizeof page.frames[0] / 4); pixel += 32)
            finite &= isfinite(page.frames[step][pixel]);
#endif
        finite = __all_sync(ALL_LANES, finite);
        const unsigned cell = cell_of(page, step, pool);
        if (lane_index() == 0) seen[step] = finite, cells[step] = cell;
    }
    __syncthreads();

    Novelty added = {};
    for (int step = threadIdx.x; step < PAGE_STEPS; step += blockDim.x) {
        const bool finite =
            seen[step] && seen[step + 1] && isfinite(page.rewards[step]) && isfinite(page.log_probs[step]);
        const bool valid = page.valid[step] && finite;
        const float error = page.errors[step];
        if (page.valid[step] && (finite ? !isfinite(error) : int(blockIdx.x) < new_pages))
            atomicAdd(reinterpret_cast<unsigned long long*>(&counters->skipped_new_rows), 1ull);
        resident->valid[step] = valid;
        if (fresh) fresh->valid[step] = valid;
        pool.errors[place.slot * PAGE_STEPS + step] = !valid                          ? NO_ERROR
                                                      : isfinite(error) && error >= 0 ? error
                                                                                      : isv[at::new_row_error];

        unsigned& cell = pool.cells[place.slot * PAGE_STEPS + step];
        added.total += visit(pool, cell, -1);
        added.rows += valid - (cell != NO_CELL);
        cell = valid ? cells[step + 1] : NO_CELL;
        added.total += visit(pool, cell, 1);
        if (fresh) pool.cells[(pool.slots + place.fresh_slot) * PAGE_STEPS + step] = cell;
    }
    added = {lanes_sum(added.total), lanes_sum(added.rows)};
    if (lane_index() == 0 && threadIdx.x < PAGE_STEPS) {
        atomicAdd(reinterpret_cast<unsigned long long*>(&novelty->total), (unsigned long long)added.total);
        atomicAdd(reinterpret_cast<unsigned long long*>(&novelty->rows), (unsigned long long)added.rows);
    }
    if (threadIdx.x < 2)
        groups[2 * blockIdx.x + threadIdx.x] = (place.slot * PAGE_STEPS + threadIdx.x * (PAGE_STEPS - 1)) / FANOUT;
    if (blockIdx.x == 0 && threadIdx.x == 0) *filled = filled_after;
}

extern "C" __global__ void measure_novelty(const Novelty* novelty, float* isv) {
    if (novelty->rows) isv[at::mean_novelty] = double(novelty->total) / (NOVELTY_UNITS * novelty->rows);
}
