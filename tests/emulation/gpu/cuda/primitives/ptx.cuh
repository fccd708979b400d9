// Stands in for csrc/cuda/primitives/ptx.cuh.
#pragma once

#include "cuda_fp16.h"

namespace shallow_ext::cuda::ptx {

inline void* shared_memory() { return emulation::shared_memory(); }

inline void store_four(float* aligned, const float (&values)[4]) {
  struct alignas(16) Vector {
    float values[4];
  };
  *reinterpret_cast<Vector*>(aligned) = {{values[0], values[1], values[2], values[3]}};
}

// Loses the last bit, so that no test passes only because the host's functions are better.
inline float approximate(float exact) { return __uint_as_float(__float_as_uint(exact) & ~1u); }

inline float exp2(float value) { return value < -126 ? 0 : approximate(exp2f(value)); }
inline float log2(float value) { return approximate(log2f(value)); }
inline float sqrt(float value) { return approximate(sqrtf(value)); }
inline float reciprocal(float value) { return approximate(1 / value); }

inline bool has_tf32() { return emulation::settings.tensor_cores; }

// The destination is NaN from now on, and the data arrive as late as they may.
template <class Element>
void copy_async(Element* shared, const Element* global) {
  [[maybe_unused]] const Element checked_for_alignment = *shared = *global;
  memset(static_cast<void*>(shared), 0xFF, sizeof(Element));
  emulation::start_copy({shared, global, sizeof(Element)});
}

inline void wait_for_copies() {
  for (emulation::Copy copy; (copy = emulation::take_copy()).bytes;) {
    memcpy(copy.to, copy.from, copy.bytes);
  }
}

template <bool transposed>
void load_matrices(uint32_t (&words)[4], const void* row, int site = __builtin_LINE()) {
  struct alignas(16) Row {
    uint64_t halves[2];
  };
  const Row own = *static_cast<const Row*>(row);
  emulation::load_matrices(words, own.halves, transposed, site);
}

inline uint32_t pack_halves(float first, float second) {
  return uint32_t(__float2half_rn(first)) | uint32_t(__float2half_rn(second)) << 16;
}

inline void unpack_halves(uint32_t word, float& first, float& second) {
  first = __half2float(__half(uint16_t(word)));
  second = __half2float(__half(uint16_t(word >> 16)));
}

inline void multiply_tf32(float (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2],
                          int site = __builtin_LINE()) {
  float numbers[6];
  for (int n = 0; n < 6; ++n) numbers[n] = __uint_as_float((n < 4 ? a[n] : b[n - 4]) & 0xFFFFE000u);
  emulation::multiply(sums, numbers, numbers + 4, 1, site);
}

inline void multiply_f16(float (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2],
                         int site = __builtin_LINE()) {
  float numbers[12];
  for (int n = 0; n < 6; ++n)
    unpack_halves(n < 4 ? a[n] : b[n - 4], numbers[2 * n], numbers[2 * n + 1]);
  emulation::multiply(sums, numbers, numbers + 8, 2, site);
}

}  // namespace shallow_ext::cuda::ptx
