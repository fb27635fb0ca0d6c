// Random bits that are a function of their arguments alone, so that both back ends get the same.

constexpr unsigned long long GOLDEN = 0x9E3779B97F4A7C15ull;

__device__ __forceinline__ unsigned long long mixed(unsigned long long bits) {
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
    return bits ^ bits >> 31;
}

__device__ __forceinline__ unsigned long long random_bits(
    unsigned long long seed, long long step, int row, int stream) {
    return mixed((row * STREAMS + stream) * GOLDEN + mixed(step * GOLDEN + seed));
}
