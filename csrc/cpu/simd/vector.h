// SIMD vectors of SHALLOW_VECTOR_BYTES, on the compiler's vector extensions: loads, stores,
// shuffles.
#pragma once

#include "cpu/runtime.h"

#define SHALLOW_NOINLINE __attribute__((noinline))
#define SHALLOW_INLINE_LAMBDA __attribute__((always_inline))

namespace shallow_ext::cpu {
namespace {

constexpr int kVectorBytes = SHALLOW_VECTOR_BYTES;
#if SHALLOW_VECTOR_BYTES == 64 || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

template <class T, int bytes = kVectorBytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(bytes)));
  typedef T unaligned __attribute__((vector_size(bytes), aligned(sizeof(T))));
};

template <class T>
using Vec = typename VectorOf<T>::type;
template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);
// The integer that is as wide as T.
template <class T>
using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

template <class T>
constexpr int64_t padded(int64_t count) {
  return round_up(count, kLanes<T>);
}

// A row length for scratch matrices. An odd number of cache lines spreads a column over all sets.
template <class T>
constexpr int64_t row_pitch(int64_t count) {
  constexpr int line = 64 / sizeof(T);
  return count <= 4 * line ? padded<T>(count) : (ceil_div(count, line) | 1) * line;
}

template <class T>
SHALLOW_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class T>
SHALLOW_INLINE Vec<T> load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T>::unaligned*>(from);
}

template <class T>
SHALLOW_INLINE void store(T* to, Vec<T> value) {
  *reinterpret_cast<typename VectorOf<T>::unaligned*>(to) = value;
}

template <class T>
SHALLOW_INLINE void add_to(T* to, Vec<T> value) {
  store(to, load(to) + value);
}

// Keeps the compiler from loading a vector again for each use.
template <class V>
SHALLOW_INLINE V in_register(V vector) {
#ifdef __x86_64__
  asm("" : "+v"(vector));
#elif defined(__aarch64__)
  asm("" : "+w"(vector));
#endif
  return vector;
}

// Into the second-level cache. The place may lie past the end of the array.
template <class T>
SHALLOW_INLINE void prefetch(const T* array, int64_t at) {
  __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(array) + at * sizeof(T)), 0, 2);
}

template <class T, int... lane>
SHALLOW_INLINE Vec<T> lane_numbers(std::integer_sequence<int, lane...>) {
  return Vec<T>{T(lane)...};
}

template <class T>
SHALLOW_INLINE Vec<T> lane_numbers() {
  return lane_numbers<T>(std::make_integer_sequence<int, kLanes<T>>());
}

// The first `count` lanes, 1 <= count <= kLanes. The rest are 0, and their memory is not touched.
template <class T>
SHALLOW_INLINE Vec<T> load_first(const T* from, int64_t count) {
#if SHALLOW_VECTOR_BYTES == 64
  if constexpr (sizeof(T) == 4) return Vec<T>(_mm512_maskz_loadu_ps((1u << count) - 1, from));
  if constexpr (sizeof(T) == 8) return _mm512_maskz_loadu_pd((1u << count) - 1, from);
#elif SHALLOW_VECTOR_BYTES == 32
  const auto mask = __m256i(lane_numbers<Bits<T>>() < Bits<T>(count));
  if constexpr (sizeof(T) == 4) return Vec<T>(_mm256_maskload_ps((const float*)from, mask));
  if constexpr (sizeof(T) == 8) return _mm256_maskload_pd(from, mask);
#else
  if (count == kLanes<T>) return load(from);
  if constexpr (sizeof(T) == 8) return Vec<T>{from[0], 0};
  if constexpr (sizeof(T) == 4) {
    return Vec<T>{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
  }
#endif
}

// Stores fewer lanes than `vector` has, a half at a time.
template <class T, int bytes>
SHALLOW_INLINE void store_by_halves(T* to, typename VectorOf<T, bytes>::type vector,
                                    int64_t count) {
  constexpr int half = bytes / sizeof(T) / 2;
  if constexpr (half == 1) {
    if (count & 1) *to = vector[0];
  } else {
    typename VectorOf<T, bytes / 2>::type low, high;
    SHALLOW_UNROLL
    for (int lane = 0; lane < half; ++lane)
      low[lane] = vector[lane], high[lane] = vector[half + lane];
    if (count & half) {
      std::memcpy(to, &low, sizeof low);
      store_by_halves<T, bytes / 2>(to + half, high, count);
    } else {
      store_by_halves<T, bytes / 2>(to, low, count);
    }
  }
}

template <class T>
SHALLOW_INLINE void store_first(T* to, Vec<T> value, int64_t count) {
#if SHALLOW_VECTOR_BYTES == 64
  if constexpr (sizeof(T) == 4) _mm512_mask_storeu_ps(to, (1u << count) - 1, value);
  if constexpr (sizeof(T) == 8) _mm512_mask_storeu_pd(to, (1u << count) - 1, value);
#else  // AVX2's masked store is slower than this on AMD
  count == kLanes<T> ? store(to, value) : store_by_halves<T, kVectorBytes>(to, value, count);
#endif
}

// The lanes of one vector that lie inside an array.
template <class T, bool whole>
struct Span {
  int64_t at, count;

  SHALLOW_INLINE Vec<T> load(const T* array) const {
    return whole ? cpu::load(array + at) : load_first(array + at, count);
  }
  SHALLOW_INLINE void store(T* array, Vec<T> value) const {
    whole ? cpu::store(array + at, value) : store_first(array + at, value, count);
  }
  SHALLOW_INLINE void add_to(T* array, Vec<T> value) const { store(array, load(array) + value); }
};

// Calls body(span) for each vector of an array that need not be padded.
template <class T, class Body>
SHALLOW_INLINE void for_spans(int64_t count, const Body& body) {
  int64_t at = 0;
  for (; at + kLanes<T> <= count; at += kLanes<T>) body(Span<T, true>{at, kLanes<T>});
  if (at < count) body(Span<T, false>{at, count - at});
}

// Consecutive vectors of an array. Unless `whole`, only `tail` lanes of the last lie inside it.
template <class T, int count, bool whole>
struct Stretch {
  static constexpr int vectors = count;
  int64_t tail;

  SHALLOW_INLINE Vec<T> load(const T* from, int vector) const {
    from += vector * kLanes<T>;
    return whole || vector < count - 1 ? cpu::load(from) : load_first(from, tail);
  }
  SHALLOW_INLINE void store(T* to, int vector, Vec<T> value) const {
    to += vector * kLanes<T>;
    whole || vector < count - 1 ? cpu::store(to, value) : store_first(to, value, tail);
  }
};

// One bit per lane of a comparison's result.
template <class T, class Comparison>
SHALLOW_INLINE uint64_t lane_bits(Comparison holds) {
#if SHALLOW_VECTOR_BYTES == 64
  return sizeof(T) == 4 ? _mm512_movepi32_mask(__m512i(holds))
                        : _mm512_movepi64_mask(__m512i(holds));
#elif SHALLOW_VECTOR_BYTES == 32
  return sizeof(T) == 4 ? _mm256_movemask_ps(__m256(holds)) : _mm256_movemask_pd(__m256d(holds));
#elif defined(__x86_64__)
  return sizeof(T) == 4 ? _mm_movemask_ps(__m128(holds)) : _mm_movemask_pd(__m128d(holds));
#else
  uint64_t bits = 0;
  for (int lane = 0; lane < kLanes<T>; ++lane) bits |= uint64_t(holds[lane] & 1) << lane;
  return bits;
#endif
}

// Lane i of the result is lane Pick::at(i) of a followed by b.
template <class T, class Pick, int... lane>
SHALLOW_INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b, std::integer_sequence<int, lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pick::at(lane)...);
#else
  return __builtin_shuffle(a, b, Vec<Bits<T>>{std::integral_constant<int, Pick::at(lane)>()...});
#endif
}

template <class T, class Pick>
SHALLOW_INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b) {
  return shuffle<T, Pick>(a, b, std::make_integer_sequence<int, kLanes<T>>());
}

// Blocks of `size` lanes from a and b by turns: their even blocks, or their odd ones.
template <int lanes, int size, bool odd>
struct AlternateBlocks {
  static constexpr int at(int lane) {
    return (lane & size ? lanes + lane - size : lane) + (odd ? size : 0);
  }
};

template <class T, int size>
SHALLOW_INLINE void swap_blocks(Vec<T>& a, Vec<T>& b) {
  const Vec<T> even = shuffle<T, AlternateBlocks<kLanes<T>, size, false>>(a, b);
  b = shuffle<T, AlternateBlocks<kLanes<T>, size, true>>(a, b);
  a = even;
}

// Lane i of the result is the sum of vectors[i], for i < count <= kLanes. Other lanes are
// arbitrary.
template <class T, int count, int size = 1>
SHALLOW_INLINE Vec<T> sum_each(const Vec<T>* vectors) {
  if constexpr (size == kLanes<T>) {
    return vectors[0];
  } else {
    Vec<T> halved[(count + 1) / 2];
    SHALLOW_UNROLL
    for (int i = 0; i < count; i += 2) {
      Vec<T> a = vectors[i], b = vectors[i + 1 < count ? i + 1 : i];
      swap_blocks<T, size>(a, b);
      halved[i / 2] = a + b;
    }
    return sum_each<T, (count + 1) / 2, 2 * size>(halved);
  }
}

template <class T>
SHALLOW_INLINE T sum_lanes(Vec<T> vector) {
  return sum_each<T, 1>(&vector)[0];
}

// In every lane.
template <class T, int size = 1>
SHALLOW_INLINE Vec<T> highest_lane(Vec<T> vector) {
  if constexpr (size == kLanes<T>) {
    return vector;
  } else {
    Vec<T> other = vector;
    swap_blocks<T, size>(vector, other);
    return highest_lane<T, 2 * size>(vector > other ? vector : other);
  }
}

// to[i] = the sum of vectors[i]. `to` is padded to whole vectors.
template <class T, int count>
SHALLOW_INLINE void store_sums(const Vec<T>* vectors, T* to) {
  constexpr int now = std::min(count, kLanes<T>);
  store(to, sum_each<T, now>(vectors));
  if constexpr (count > now) store_sums<T, count - now>(vectors + now, to + now);
}

// to[i] += the sum of vectors[i]. `to` is padded to whole vectors.
template <class T, int count>
SHALLOW_INLINE void add_sums(const Vec<T>* vectors, T* to) {
  constexpr int now = std::min(count, kLanes<T>);
  add_to(to, lane_numbers<T>() < T(now) ? sum_each<T, now>(vectors) : Vec<T>{});
  if constexpr (count > now) add_sums<T, count - now>(vectors + now, to + now);
}

// Calls body(std::integral_constant<int, count>()) for 1 <= count <= most.
template <int most, class Body>
SHALLOW_INLINE void with_constant(int64_t count, const Body& body) {
  if constexpr (most > 1) {
    if (count < most) return with_constant<most - 1>(count, body);
  }
  body(std::integral_constant<int, most>());
}

// Calls body(std::integral_constant<int, i>()) for each i below `count`.
template <int count, class Body>
SHALLOW_INLINE void for_constants(const Body& body) {
  if constexpr (count > 1) for_constants<count - 1>(body);
  body(std::integral_constant<int, count - 1>());
}

// Calls body(first column, stretch) for each stretch of at most `most` vectors along a row.
template <class T, int most, class Body>
SHALLOW_INLINE void for_stretches(int64_t columns, const Body& body) {
  for (int64_t at = 0, vectors; at < columns; at += vectors * kLanes<T>) {
    const int64_t left = ceil_div(columns - at, kLanes<T>);
    // Two middling stretches keep more sums in flight than a full one and a single vector.
    vectors = left == most + 1 ? (most + 2) / 2 : std::min<int64_t>(left, most);
    const int64_t tail = columns - at - (vectors - 1) * kLanes<T>;
    with_constant<most>(vectors, [&](auto count) SHALLOW_INLINE_LAMBDA {
      if (tail >= kLanes<T>) return body(at, Stretch<T, decltype(count)::value, true>{});
      body(at, Stretch<T, decltype(count)::value, false>{tail});
    });
  }
}

// Covers `rows` rows with groups of the first height, what is left with the next, and so on down to
// 1. Calls body(first row, groups, height) once for each height in use.
template <int... heights, class Body>
SHALLOW_INLINE void for_row_groups(int64_t rows, const Body& body) {
  int64_t row = 0;
  const auto take = [&](auto height) SHALLOW_INLINE_LAMBDA {
    const int64_t groups = (rows - row) / height;
    if (groups) body(row, groups, height);
    row += groups * height;
  };
  (take(std::integral_constant<int, heights>()), ...);
}

// Covers a grid with tiles of the given size, and its edges with thinner ones. Calls
// body(first row, first column, height, width) for each.
template <int most_height, int most_width, class Body>
SHALLOW_INLINE void for_tiles(int64_t rows, int64_t columns, const Body& body) {
  for_row_groups<most_width, 1>(
      columns, [&](int64_t left, int64_t across, auto width) SHALLOW_INLINE_LAMBDA {
        for (; across > 0; --across, left += width) {
          for_row_groups<most_height, 1>(
              rows, [&](int64_t top, int64_t down, auto height) SHALLOW_INLINE_LAMBDA {
                for (; down > 0; --down, top += height) body(top, left, height, width);
              });
        }
      });
}

}  // namespace
}  // namespace shallow_ext::cpu
