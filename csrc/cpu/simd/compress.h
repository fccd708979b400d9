// Moving chosen lanes to the front of a vector, and back. `chosen` has a bit per lane.
#pragma once

#include "cpu/simd/vector.h"

namespace shallow_ext::cpu {
namespace {

#if SHALLOW_VECTOR_BYTES < 64
// For each choice of lanes, where each 32-bit word of the result comes from.
template <int lanes>
struct LaneMoves {
  static constexpr int kWords = kLanes<int32_t>, kWordsPerLane = kWords / lanes;
  alignas(64) int32_t compress[1 << lanes][kWords] = {}, expand[1 << lanes][kWords] = {};

  constexpr LaneMoves() {
    for (int chosen = 0; chosen < 1 << lanes; ++chosen) {
      for (int word = 0, front = 0; word < kWords; ++word) {
        if (!(chosen >> word / kWordsPerLane & 1)) continue;
        compress[chosen][front] = word;
        expand[chosen][word] = front++;
      }
    }
  }
};

template <int lanes>
constexpr LaneMoves<lanes> kLaneMoves;

template <class V>
SHALLOW_INLINE V move_words(V vector, const int32_t* sources) {
#if SHALLOW_VECTOR_BYTES == 32
  return V(_mm256_permutevar8x32_epi32(__m256i(vector), __m256i(load(sources))));
#else
  const auto words = Vec<int32_t>(vector);
  return V(
      Vec<int32_t>{words[sources[0]], words[sources[1]], words[sources[2]], words[sources[3]]});
#endif
}
#endif

// The lanes after the chosen ones are arbitrary.
template <class T>
SHALLOW_INLINE Vec<T> compress(Vec<T> vector, uint32_t chosen) {
#if SHALLOW_VECTOR_BYTES == 64
  const auto bits = __m512i(vector);
  return Vec<T>(sizeof(T) == 4 ? _mm512_mask_compress_epi32(bits, chosen, bits)
                               : _mm512_mask_compress_epi64(bits, chosen, bits));
#else
  return move_words(vector, kLaneMoves<kLanes<T> >.compress[chosen]);
#endif
}

// The lanes that are not chosen are arbitrary.
template <class T>
SHALLOW_INLINE Vec<T> expand(Vec<T> vector, uint32_t chosen) {
#if SHALLOW_VECTOR_BYTES == 64
  const auto bits = __m512i(vector);
  return Vec<T>(sizeof(T) == 4 ? _mm512_mask_expand_epi32(bits, chosen, bits)
                               : _mm512_mask_expand_epi64(bits, chosen, bits));
#else
  return move_words(vector, kLaneMoves<kLanes<T> >.expand[chosen]);
#endif
}

}  // namespace
}  // namespace shallow_ext::cpu
