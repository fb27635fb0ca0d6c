// All the inline PTX. It needs no headers, which NVRTC often lacks, and works from sm_80 on.

using Half = unsigned short;  // the bits of an FP16 number
using HalfPair = unsigned;    // two of them, the first in the low bits

#define DYNAMIC_SHARED(name) extern __shared__ __align__(16) unsigned char name[]

// Rounds to nearest. A number beyond FP16's range becomes its largest, and NaN stays NaN.
__device__ __forceinline__ HalfPair to_halves(float first, float second) {
    HalfPair pair;
    asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

// sums[16][8] += left[16][16] * right[16][8] on the tensor cores, in the fragments of mma.m16n8k16.
__device__ __forceinline__ void multiply_add(float4& sums, uint4 left, uint2 right) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
        : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right.x), "r"(right.y));
}

// Transposes an 8 x 8 matrix in which lane 4r + c holds row r, columns 2c and 2c + 1.
__device__ __forceinline__ HalfPair transposed(HalfPair pair) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

// Waits until the kernel ahead has ended, and then lets the one behind start. It matters only between kernels whose
// launches overlap (programmatic dependent launch), as they can from Hopper on.
//
// Before this call a kernel may write nothing, and read nothing that the one ahead writes. Nor may a pointer to that be
// `const __restrict__`, or the compiler could move its loads ahead of the wait.
__device__ __forceinline__ void take_turn() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
