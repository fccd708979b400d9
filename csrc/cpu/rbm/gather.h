// Sums and dot products over chosen rows of a matrix whose rows are not padded.
#pragma once

#include "cpu/simd/transpose.h"

namespace shallow_ext::cpu {
namespace {

// Items are taken in runs of this many, whose weight rows stay in the first-level cache.
constexpr int kItemRun = 64;

// A row is taken in stretches of this many vectors, which stay in registers.
constexpr int kHeldVectors = 8;

// to[j][n] = matrix[chosen[n]][j]. The spare lanes of `to` repeat the last row.
template <class T>
SHALLOW_NOINLINE void transpose_rows(ReadRows<T> matrix, int64_t columns, const int32_t* chosen,
                                     int64_t count, Rows<T> to) {
  for (int64_t n = 0; n < count; n += kLanes<T>) {
    const T* rows[kLanes<T>];
    SHALLOW_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) rows[i] = matrix[chosen[std::min(n + i, count - 1)]];
    for_spans<T>(columns, [&](auto span) SHALLOW_INLINE_LAMBDA {
      Vec<T> square[kLanes<T>];
      SHALLOW_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) square[i] = span.load(rows[i]);
      transpose_square<T>(square);
      T* target = to[span.at] + n;
      SHALLOW_UNROLL
      for (int j = 0; j < kLanes<T>; ++j, target += to.pitch) {
        if (j < span.count) store(target, square[j]);
      }
    });
  }
}

// sum += Σ_n weights[n] * matrix[chosen[n]]. `sum` is padded.
template <class T>
SHALLOW_NOINLINE void add_weighted_rows(ReadRows<T> matrix, int64_t columns, const int32_t* chosen,
                                        const T* weights, int64_t count, T* sum) {
  for_stretches<T, kHeldVectors>(columns, [&](int64_t at, auto stretch) SHALLOW_INLINE_LAMBDA {
    constexpr int width = decltype(stretch)::vectors;
    // Short rows take turns among several sums, which hides the latency of the additions.
    constexpr int chains = width <= 2 ? 4 / width : 1;
    Vec<T> totals[chains][width];
    SHALLOW_UNROLL
    for (int j = 0; j < chains * width; ++j) totals[j / width][j % width] = Vec<T>{};
    const auto add = [&](int64_t n, int chain) SHALLOW_INLINE_LAMBDA {
      const T* row = matrix[chosen[n]] + at;
      const Vec<T> weight = splat(weights[n]);
      SHALLOW_UNROLL
      for (int j = 0; j < width; ++j) totals[chain][j] += weight * stretch.load(row, j);
    };
    int64_t n = 0;
    for (; n + chains <= count; n += chains) {
      SHALLOW_UNROLL
      for (int chain = 0; chain < chains; ++chain) add(n + chain, chain);
    }
    for (; n < count; ++n) add(n, 0);
    SHALLOW_UNROLL
    for (int j = 0; j < width; ++j) {
      SHALLOW_UNROLL
      for (int chain = 1; chain < chains; ++chain) totals[0][j] += totals[chain][j];
      add_to(sum + at + j * kLanes<T>, totals[0][j]);
    }
  });
}

// dots[n] = vector · matrix[chosen[n]] + biases[chosen[n]], for count <= kItemRun. `dots` is
// padded.
template <class T>
SHALLOW_NOINLINE void dot_with_rows(ReadRows<T> matrix, int64_t columns, const int32_t* chosen,
                                    int64_t count, const T* vector, const T* biases, T* dots) {
  Vec<T> totals[kItemRun];
  for_stretches<T, kHeldVectors>(columns, [&](int64_t at, auto stretch) SHALLOW_INLINE_LAMBDA {
    constexpr int width = decltype(stretch)::vectors;
    Vec<T> held[width];
    SHALLOW_UNROLL
    for (int j = 0; j < width; ++j) held[j] = stretch.load(vector + at, j);
    for (int64_t n = 0; n < count; ++n) {
      const T* row = matrix[chosen[n]] + at;
      // Two chains of additions, which the processor overlaps.
      Vec<T> halves[2] = {at ? totals[n] : Vec<T>{biases[chosen[n]]},
                          held[0] * stretch.load(row, 0)};
      SHALLOW_UNROLL
      for (int j = 1; j < width; ++j) halves[1 - j % 2] += held[j] * stretch.load(row, j);
      totals[n] = halves[0] + halves[1];
    }
  });
  for (int64_t n = count; n < padded<T>(count); ++n) totals[n] = Vec<T>{};
  for (int64_t n = 0; n < count; n += kLanes<T>)
    store(dots + n, sum_each<T, kLanes<T>>(totals + n));
}

}  // namespace
}  // namespace shallow_ext::cpu
