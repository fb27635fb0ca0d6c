// Enough of CUDA to run distrib's kernels on a CPU, so that their logic is tested where there is no GPU.
// It stands in for primitives.cuh. It says nothing about streams, memory order or speed.
//
// A thread is a fiber. The lanes of a warp take turns at each warp-wide operation, and a warp runs alone
// until it reaches a barrier, so a missing barrier shows as stale data.

#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <functional>
#include <utility>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define DYNAMIC_SHARED(name) unsigned char* const name = emulator::shared

struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
inline float2 make_float2(float x, float y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int MOST_THREADS = 1024, STACK_BYTES = 256 << 10;
enum Stop { EXCHANGE, BARRIER, EXIT };

alignas(16) static unsigned char shared[228 << 10];
static jmp_buf scheduler, fibers[MOST_THREADS];
static Stop stops[MOST_THREADS];
static std::function<void()> kernel;
static int fibers_made, turn;
alignas(16) static unsigned char posted[2][32][32];

[[gnu::noinline]] static void yield(Stop stop) {
    stops[threadIdx.x] = stop;
    if (!_setjmp(fibers[threadIdx.x])) _longjmp(scheduler, 1);
}

[[gnu::noinline]] static void resume(int thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibers[thread], 1);
}

static void fiber() {
    for (;;) yield(EXIT), kernel();
}

[[gnu::noinline]] static void make_fiber(int thread) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
    makecontext(&context, fiber, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

static void run_block() {
    const int threads = blockDim.x;
    bool done[MOST_THREADS / 32] = {};
    for (int running = (threads + 31) / 32; running;) {
        for (int first = 0; first < threads; first += 32) {
            if (done[first / 32]) continue;
            do {
                turn ^= 1;
                for (int thread = first; thread < first + 32 && thread < threads; ++thread) {
                    resume(thread);
                    if (stops[thread] != stops[first]) fprintf(stderr, "thread %d left its warp behind\n", thread), abort();
                }
            } while (stops[first] == EXCHANGE);
            if (stops[first] == EXIT) done[first / 32] = true, --running;
        }
    }
}

// Posts this lane's value, and gives a function from a lane to the value that it posted.
template <class Value>
auto exchange(Value value) {
    static_assert(sizeof(Value) <= 32);
    const int mine = turn;
    memcpy(posted[mine][threadIdx.x % 32], &value, sizeof value);
    yield(EXCHANGE);
    return [mine](int lane) -> const Value& { return *reinterpret_cast<const Value*>(posted[mine][lane]); };
}

// Returns the number of an argument that is missing or has the wrong size, counted from 1, or else 0.
template <class... Arguments, size_t... I>
int launch(void (*function)(Arguments...), int blocks, int threads, int shared_bytes, void** arguments, int* sizes, std::index_sequence<I...>) {
    int number = 0;
    for (int size : {int(sizeof(Arguments))..., 0})
        if (sizes[number++] != size) return number;
    kernel = [=] { function(*static_cast<Arguments*>(arguments[I])...); };
    while (fibers_made < threads) make_fiber(fibers_made++);
    gridDim.x = blocks, blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) memset(shared, 0xff, shared_bytes), run_block();
    return 0;
}

template <class... Arguments>
int launch(void (*function)(Arguments...), int blocks, int threads, int shared_bytes, void** arguments, int* sizes) {
    return launch(function, blocks, threads, shared_bytes, arguments, sizes, std::index_sequence_for<Arguments...>());
}

}  // namespace emulator

inline void __syncthreads() { emulator::yield(emulator::BARRIER); }
inline void __syncwarp() { emulator::yield(emulator::EXCHANGE); }
template <class Value> Value __shfl_sync(unsigned, Value value, int lane) { return emulator::exchange(value)(lane % 32); }
template <class Value> Value __shfl_xor_sync(unsigned all, Value value, int flip) { return __shfl_sync(all, value, threadIdx.x ^ flip); }
template <class Value> Value __shfl_up_sync(unsigned all, Value value, unsigned up) {
    return __shfl_sync(all, value, threadIdx.x % 32 >= up ? threadIdx.x - up : threadIdx.x);
}

inline unsigned __ballot_sync(unsigned, bool vote) {
    const auto votes = emulator::exchange(vote);
    unsigned bits = 0;
    for (int lane = 0; lane < 32; ++lane) bits |= unsigned(votes(lane)) << lane;
    return bits;
}

inline bool __all_sync(unsigned all, bool vote) { return __ballot_sync(all, vote) == all; }

inline int min(int first, int second) { return first < second ? first : second; }
inline int max(int first, int second) { return first > second ? first : second; }

inline int __reduce_min_sync(unsigned, int value) {
    const auto values = emulator::exchange(value);
    for (int lane = 0; lane < 32; ++lane) value = min(value, values(lane));
    return value;
}

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline float __saturatef(float value) { return fminf(fmaxf(value, 0), 1); }
inline float __frcp_rn(float value) { return 1 / value; }
inline float __fdividef(float above, float below) { return above / below; }
inline float __fmul_rn(float left, float right) { return left * right; }
template <class Number> Number atomicAdd(Number* place, Number more) { return (*place += more) - more; }
#define rsqrtf(value) (1 / sqrtf(value))
#define __expf expf
#define __logf logf
#define __powf powf

using Half = unsigned short;
using HalfPair = unsigned;

inline HalfPair to_halves(float first, float second) {
    const auto rounded = [](float value) { return _Float16(value > 65504 ? 65504 : value < -65504 ? -65504 : value); };
    const _Float16 halves[2] = {rounded(first), rounded(second)};
    HalfPair pair;
    memcpy(&pair, halves, 4);
    return pair;
}

[[gnu::always_inline]] inline float dot(HalfPair first, HalfPair second) {
    const auto half = [](unsigned bits) { return float(__builtin_bit_cast(_Float16, Half(bits))); };
    return half(first) * half(second) + half(first >> 16) * half(second >> 16);
}

[[gnu::noinline]] static void multiply_add(float4& sums, uint4 left, uint2 right) {
    struct Fragments { unsigned left[4], right[2]; };
    const auto lanes = emulator::exchange(Fragments{{left.x, left.y, left.z, left.w}, {right.x, right.y}});
    const int group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
    for (int lane = 0; lane < 4; ++lane) {
        const unsigned* rows = lanes(group * 4 + lane).left;
        const unsigned *even = lanes(member * 8 + lane).right, *odd = lanes(member * 8 + 4 + lane).right;
        sums.x += dot(rows[0], even[0]) + dot(rows[2], even[1]), sums.y += dot(rows[0], odd[0]) + dot(rows[2], odd[1]);
        sums.z += dot(rows[1], even[0]) + dot(rows[3], even[1]), sums.w += dot(rows[1], odd[0]) + dot(rows[3], odd[1]);
    }
}

inline HalfPair transposed(HalfPair pair) {
    const auto lanes = emulator::exchange(pair);
    const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
    const auto at = [&](int from_row) { return lanes(from_row * 4 + row / 2) >> (row % 2 * 16) & 0xffff; };
    return at(column) | at(column + 1) << 16;
}

extern "C" {
int turns_taken;
}
inline void take_turn() { ++turns_taken; }
