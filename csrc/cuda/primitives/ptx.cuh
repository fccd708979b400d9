// Everything that only nvcc can compile. tests/emulation has a twin of each function.
#pragma once

#include "common/portable.h"

namespace shallow_ext::cuda::ptx {

__device__ __forceinline__ void* shared_memory() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return bytes;
}

// One 16-byte store to global memory. Given a plain assignment, the compiler may merge it with the
// element-wise stores of a neighbouring branch.
__device__ __forceinline__ void store_four(float* aligned, const float (&values)[4]) {
  asm volatile("st.global.v4.f32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(__cvta_generic_to_global(aligned)), "f"(values[0]), "f"(values[1]),
                 "f"(values[2]), "f"(values[3])
               : "memory");
}

// Starts to copy 4, 8 or 16 aligned bytes from global to shared memory.
template <class Element>
__device__ __forceinline__ void copy_async(Element* shared, const Element* global) {
#if __CUDA_ARCH__ >= 800
  const unsigned to = unsigned(__cvta_generic_to_shared(shared));
  const size_t from = __cvta_generic_to_global(global);
  if constexpr (sizeof(Element) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from),
                 "n"(sizeof(Element))
                 : "memory");
  }
#else
  *shared = *global;
#endif
}

// Waits for this thread's copies.
__device__ __forceinline__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// A warp loads four 8 × 8 matrices of 16-bit numbers from shared memory. Lane 8m + r points to row
// r of matrix m. With g = lane / 4 and t = lane % 4, a lane gets places (g, 2t) and (g, 2t + 1) of
// each matrix, or of its transpose.
template <bool transposed>
__device__ __forceinline__ void load_matrices(uint32_t (&words)[4], const void* row) {
  const unsigned from = unsigned(__cvta_generic_to_shared(row));
  if constexpr (transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(from)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(from)
                 : "memory");
  }
}

// Two numbers rounded to float16, the first in the low half.
__device__ __forceinline__ uint32_t pack_halves(float first, float second) {
  uint32_t word = 0;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
#endif
  return word;
}

__device__ __forceinline__ void unpack_halves(uint32_t word, float& first, float& second) {
  asm("{.reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high;}"
      : "=f"(first), "=f"(second)
      : "r"(word));
}

// These four are within 2 units in the last place, except that log2 is within 2^-22 from 0.5 to 2.
// exp2 flushes subnormal results to zero.
__device__ __forceinline__ float exp2(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

__device__ __forceinline__ float log2(float value) {
  asm("lg2.approx.f32 %0, %0;" : "+f"(value));
  return value;
}

__device__ __forceinline__ float sqrt(float value) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(value));
  return value;
}

__device__ __forceinline__ float reciprocal(float value) {
  asm("rcp.approx.f32 %0, %0;" : "+f"(value));
  return value;
}

__device__ __forceinline__ bool has_tf32() {
#if __CUDA_ARCH__ >= 800
  return true;
#else
  return false;
#endif
}

// sums (16 × 8) += a (16 × 8) times b (8 × 8) on tensor cores, by a whole warp. With g = lane / 4
// and t = lane % 4, a lane holds these (row, column) places:
//   a     (g, t)   (g + 8, t)    (g, t + 4)    (g + 8, t + 4)
//   b     (t, g)   (t + 4, g)
//   sums  (g, 2t)  (g, 2t + 1)   (g + 8, 2t)   (g + 8, 2t + 1)
// The low 13 bits of a and b are ignored, and the sums are rounded toward zero.
__device__ __forceinline__ void multiply_tf32(float (&sums)[4], const uint32_t (&a)[4],
                                              const uint32_t (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#endif
}

// The same for float16, with a depth of 16: each word of a and b holds two neighbours in depth.
__device__ __forceinline__ void multiply_f16(float (&sums)[4], const uint32_t (&a)[4],
                                             const uint32_t (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#endif
}

}  // namespace shallow_ext::cuda::ptx
