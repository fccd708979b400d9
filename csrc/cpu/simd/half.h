// Rows of float16 and bfloat16, to and from float, rounding to nearest even.
#pragma once

#include "common/rbf/arguments.h"
#include "cpu/simd/vector.h"

namespace shallow_ext::cpu {
namespace {

using Halves = VectorOf<uint16_t, kVectorBytes / 2>::type;

SHALLOW_INLINE Vec<float> widen(Halves halves, Storage storage) {
  using Words = Vec<uint32_t>;
  // GCC would convert each half of the vector apart.
#if SHALLOW_VECTOR_BYTES == 64
  if (storage == Storage::float16) return _mm512_maskz_cvtph_ps(0xFFFF, __m256i(halves));
  return Vec<float>(Words(_mm512_maskz_cvtepu16_epi32(0xFFFF, __m256i(halves))) << 16);
#elif SHALLOW_VECTOR_BYTES == 32
  if (storage == Storage::float16) return _mm256_cvtph_ps(__m128i(halves));
  return Vec<float>(Words(_mm256_cvtepu16_epi32(__m128i(halves))) << 16);
#else
  const Words bits = __builtin_convertvector(halves, Words);
  if (storage == Storage::bfloat16) return Vec<float>(bits << 16);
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
#elif SHALLOW_VECTOR_BYTES == 32
  if (storage == Storage::float16) return Halves(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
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

// Calls body(first, storage) for whole vectors that cover `count` >= kLanes. The last may overlap
// the one before it, and the storage is a constant in each loop.
template <class Body>
SHALLOW_INLINE void for_whole_vectors(int64_t count, Storage storage, const Body& body) {
  const auto cover = [&](Storage constant) SHALLOW_INLINE_LAMBDA {
    for (int64_t at = 0; at < count - kLanes<float>; at += kLanes<float>) body(at, constant);
    body(count - kLanes<float>, constant);
  };
  storage == Storage::float16 ? cover(Storage::float16) : cover(Storage::bfloat16);
}

inline void widen_row(const uint16_t* from, int64_t stride, int64_t count, Storage storage,
                      float* to) {
  if (stride == 1 && count >= kLanes<float>) {
    return for_whole_vectors(count, storage, [&](int64_t at, Storage type) SHALLOW_INLINE_LAMBDA {
      Halves halves;
      std::memcpy(&halves, from + at, sizeof halves);
      store(to + at, widen(halves, type));
    });
  }
#if SHALLOW_VECTOR_BYTES == 64
  if (stride == 1) {
    return store_first(
        to, widen(Halves(_mm256_maskz_loadu_epi16((1u << count) - 1, from)), storage), count);
  }
#endif
  for_spans<float>(count, [&](auto span) SHALLOW_INLINE_LAMBDA {
    Halves halves{};
    for (int lane = 0; lane < span.count; ++lane) halves[lane] = from[(span.at + lane) * stride];
    span.store(to, widen(halves, storage));
  });
}

inline void narrow_row(const float* from, int64_t count, Storage storage, uint16_t* to) {
  if (count >= kLanes<float>) {
    return for_whole_vectors(count, storage, [&](int64_t at, Storage type) SHALLOW_INLINE_LAMBDA {
      const Halves halves = narrow(load(from + at), type);
      std::memcpy(to + at, &halves, sizeof halves);
    });
  }
  const Halves halves = narrow(load_first(from, count), storage);
#if SHALLOW_VECTOR_BYTES == 64
  _mm256_mask_storeu_epi16(to, (1u << count) - 1, __m256i(halves));
#else
  std::memcpy(to, &halves, count * 2);
#endif
}

}  // namespace
}  // namespace shallow_ext::cpu
