// Kernels that call one production device function each, on the tests' own inputs.

extern "C" __global__ void probe_argmax(
    const float* logits, const float* atom_values, const bool* legal, float* values, int* actions) {
    const int row = blockIdx.x;
    float* own = values + (2 * row + threadIdx.x / 16) * ACTIONS;  // each half of the warp takes the same row
    row_values(logits + row * ACTIONS * ATOMS, legal + row * ACTIONS, [&](int atom) { return atom_values[atom]; }, own);
    __syncwarp();
    const Best best = best_legal(values + 2 * row * ACTIONS, legal + row * ACTIONS);
    if (threadIdx.x == 0) actions[row] = best.action;
}

extern "C" __global__ void probe_project(
    const float* logits, const float* returns, const float* discounts, const float* isv, float* mass, float* clipped,
    bool* valid) {
    const int row = blockIdx.x;
    const Projection result = project(
        softmax(Spread<ATOMS>::load(logits + row * ATOMS, -INFINITE)), returns[row], discounts[row], Support(isv));
    result.mass.each([&](int part, int atom) { mass[row * ATOMS + atom] = result.mass[part]; });
    if (threadIdx.x == 0) clipped[row] = result.clipped_mass, valid[row] = result.valid;
}

extern "C" __global__ void probe_kurtosis(float* isv, const float* samples, int count) {
    kurtosis(isv, samples, count);
}

extern "C" __global__ void probe_per_alpha(float* isv) {
    if (threadIdx.x == 0) law::per_alpha(isv);
}

extern "C" __global__ void probe_gate_threshold(float* isv, float rate) {
    if (threadIdx.x == 0) law::gate_threshold(isv, rate, 1, INFINITE);
}
