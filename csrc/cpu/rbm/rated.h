// Picking out entries: the rated ones of a dense row, and those that a step changed.
#pragma once

#include "common/rbm/units.h"
#include "cpu/simd/compress.h"

namespace shallow_ext::cpu {
namespace {

// A bit for each lane of `span` whose value is not missing.
template <class Unit, class T, class Span>
SHALLOW_INLINE uint32_t rated_lanes(Span span, const T* row) {
  return ~lane_bits<T>(Unit::is_missing(span.load(row))) & ((1u << span.count) - 1);
}

template <class Unit, class T>
int64_t count_rated(const T* row, int64_t count) {
  int64_t rated = 0;
  for_spans<T>(count, [&](auto span) SHALLOW_INLINE_LAMBDA {
    rated += __builtin_popcount(rated_lanes<Unit>(span, row));
  });
  return rated;
}

// Lists the places of the values that are not missing, and returns their count.
// `items` has room for `visible` places and one vector more.
template <class Unit, class T>
SHALLOW_NOINLINE int64_t list_rated(const T* row, int64_t visible, int32_t* items) {
  int64_t count = 0;
#if SHALLOW_VECTOR_BYTES == 64
  for_spans<T>(visible, [&](auto span) SHALLOW_INLINE_LAMBDA {
    const uint32_t rated = rated_lanes<Unit>(span, row);
    store(items + count, compress<int32_t>(lane_numbers<int32_t>() + int32_t(span.at), rated));
    count += __builtin_popcount(rated);
  });
#else
  for (int64_t at = 0; at < visible; at += 64) {  // many lanes at once: fewer mispredicted branches
    uint64_t rated = 0;
    for_spans<T>(std::min<int64_t>(64, visible - at), [&](auto span) SHALLOW_INLINE_LAMBDA {
      rated |= uint64_t(rated_lanes<Unit>(span, row + at)) << span.at;
    });
    for (; rated; rated &= rated - 1) items[count++] = int32_t(at + __builtin_ctzll(rated));
  }
#endif
  return count;
}

// Moves the values that are not 0 to the front, lists their items in `chosen`, and returns their
// count. `values` and `chosen` are padded to whole vectors.
template <class T>
SHALLOW_INLINE int64_t keep_nonzero(const int32_t* items, int64_t count, T* values,
                                    int32_t* chosen) {
  int64_t kept = 0;
  if constexpr (sizeof(T) == 4 && kVectorBytes > 16) {
    for_spans<int32_t>(count, [&](auto span) SHALLOW_INLINE_LAMBDA {
      const Vec<T> value = load(values + span.at);
      const uint32_t on = lane_bits<T>(value != T(0)) & ((1u << span.count) - 1);
      store(chosen + kept, compress<int32_t>(span.load(items), on));
      store(values + kept, compress<T>(value, on));
      kept += __builtin_popcount(on);
    });
    return kept;
  }
  for (int64_t n = 0; n < count; ++n) {
    const T value = values[n];
    chosen[kept] = items[n];
    values[kept] = value;
    kept += value != 0;
  }
  return kept;
}

template <class Unit, class T>
bool any_too_high(const T* values, int64_t count) {
  Vec<T> highest{};
  for_spans<T>(count, [&](auto span) SHALLOW_INLINE_LAMBDA {
    const Vec<T> value = span.load(values);
    highest = value > highest ? value : highest;
  });
  return lane_bits<T>(highest > T(Unit::kHighest));
}

}  // namespace
}  // namespace shallow_ext::cpu
