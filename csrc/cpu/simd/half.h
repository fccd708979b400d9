// Rows of float16 and bfloat16, to and from float, rounding to nearest even.
#pragma once

#include "common/rbf_args.h"
#include "cpu/simd/vector.h"

namespace shallow_ext::cpu {
namespace {

using Halves = VectorOf<uint16_t, kVectorBytes / 2>::type;

SHALLOW_INLINE Vec<float> widen(Halves halves, Storage storage) {
  using Words = Vec<uint32_t>;
  const Words bits = __builtin_convertvector(halves, Words);
  if (storage == Storage::bfloat16) return Vec<float>(bits << 16);
#if SHALLOW_VECTOR_BYTES == 64
  return _mm512_maskz_cvtph_ps(0xFFFF, __m256i(halves));
#else
  const Words size = (bits & 0x7FFF) << 13;
  const Words exponent = size >> 23;
  const Words subnormal = Words(Vec<float>(size + (113 << 23)) - 0x1p-14f);
  const Words widened =
      exponent == 0 ? subnormal : size + (exponent == 31 ? splat(224u << 23) : splat(112u << 23));
  return Vec<float>(widened | ((bits & 0x8000) << 16));
#endif
}

SHALLOW_INLINE Halves narrow(Vec<float> value, Storage storage) {
  using Words = Vec<uint32_t>;
#if SHALLOW_VECTOR_BYTES == 64
  if (storage == Storage::float16) {
    return Halves(_mm512_maskz_cvtps_ph(0xFFFF, value, _MM_FROUND_TO_NEAREST_INT));
  }
#endif
  const Words bits = Words(value), size = bits & 0x7FFFFFFF;
  Words narrowed;
  if (storage == Storage::bfloat16) {
    narrowed = value != value ? splat(0x7FC0u) : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
  } else {
    const Vec<float> magnitude = Vec<float>(size);
    // Adding ½ leaves a subnormal float16, rounded, in the lowest bits.
    const Words subnormal = Words(magnitude + 0.5f) - 0x3F000000;
    const Words normal = (size - (112 << 23) + 0xFFF + ((size >> 13) & 1)) >> 13;
    narrowed = magnitude < 0x1p-14f ? subnormal : normal;
    narrowed = magnitude >= 65536.f ? splat(0x7C00u) : narrowed;
    narrowed = value != value ? splat(0x7E00u) : narrowed | ((bits >> 16) & 0x8000);
  }
  return __builtin_convertvector(narrowed, Halves);
}

inline void widen_row(const uint16_t* from, int64_t stride, int64_t count, Storage storage,
                      float* to) {
  for_spans<float>(count, [&](auto span) SHALLOW_INLINE_LAMBDA {
    Halves halves{};
    if (stride == 1 && span.count == kLanes<float>) {
      std::memcpy(&halves, from + span.at, sizeof halves);
#if SHALLOW_VECTOR_BYTES == 64
    } else if (stride == 1) {
      halves = Halves(_mm256_maskz_loadu_epi16((1u << span.count) - 1, from + span.at));
#endif
    } else {
      for (int lane = 0; lane < span.count; ++lane) halves[lane] = from[(span.at + lane) * stride];
    }
    span.store(to, widen(halves, storage));
  });
}

inline void narrow_row(const float* from, int64_t count, Storage storage, uint16_t* to) {
  for_spans<float>(count, [&](auto span) SHALLOW_INLINE_LAMBDA {
    const Halves halves = narrow(span.load(from), storage);
#if SHALLOW_VECTOR_BYTES == 64
    _mm256_mask_storeu_epi16(to + span.at, (1u << span.count) - 1, __m256i(halves));
#else
    std::memcpy(to + span.at, &halves, span.count * 2);
#endif
  });
}

}  // namespace
}  // namespace shallow_ext::cpu
