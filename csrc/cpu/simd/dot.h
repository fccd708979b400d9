// The product of one matrix with another's transpose, with both read as they lie.
#pragma once

#include "cpu/simd/multiply.h"

namespace shallow_ext::cpu {
namespace {

template <Term term, int rows, int columns, class T>
SHALLOW_NOINLINE void dot_tiles(Rows<const T> a, Rows<const T> b, Rows<const T> start, Rows<T> c,
                                int64_t tiles, int64_t depth) {
  // A thin tile of distances waits on memory, and its many short streams defeat the processor's
  // own prefetching. So it asks for the next tile's points, in the order of their addresses.
  constexpr bool kStreamsA = term == Term::squared_difference && columns <= 2;
  constexpr bool kStreamsB = term == Term::squared_difference && rows <= 2 && !kStreamsA;
  for (int64_t row = 0; row < tiles * rows; row += rows) {
    Vec<T> sums[rows * columns];
    SHALLOW_UNROLL
    for (int i = 0; i < rows * columns; ++i) sums[i] = Vec<T>{};
    for_spans<T>(depth, [&](auto span) SHALLOW_INLINE_LAMBDA {
      Vec<T> across[columns];
      SHALLOW_UNROLL
      for (int j = 0; j < columns; ++j) {
        across[j] = in_register(span.load(b[j]));
        if constexpr (kStreamsB)
          prefetch(b.data, columns * b.pitch + span.at * columns + j * kLanes<T>);
      }
      SHALLOW_UNROLL
      for (int i = 0; i < rows; ++i) {
        const Vec<T> down = in_register(span.load(a[row + i]));
        if constexpr (kStreamsA)
          prefetch(a.data, (row + rows) * a.pitch + span.at * rows + i * kLanes<T>);
        SHALLOW_UNROLL
        for (int j = 0; j < columns; ++j) sums[i * columns + j] += term_of<term>(down, across[j]);
      }
    });
    T totals[padded<T>(rows * columns)];
    store_sums<T, rows * columns>(sums, totals);
    SHALLOW_UNROLL
    for (int i = 0; i < rows; ++i) {
      T line[columns];
      std::memcpy(line, totals + i * columns, sizeof line);
      if (start.data) {
        for (int j = 0; j < columns; ++j) line[j] += start[row + i][j];
      }
      std::memcpy(c[row + i], line, sizeof line);
    }
  }
}

// c[i][j] = start[i][j] + the sum over d < depth of term(a[i][d], b[j][d]), with a d per lane.
// `start` is as for `multiply`. Each result costs a sum across lanes, which a long depth repays.
template <Term term, class T>
SHALLOW_NOINLINE void dot(ReadRows<T> a, ReadRows<T> b, Rows<T> c, int64_t rows, int64_t columns,
                          int64_t depth, ReadRows<T> start = {}) {
  constexpr int kWidest = 4;
  constexpr int64_t kRun = 64 * kLanes<T>;  // leaves a tile's rows of b in the first-level cache
  for (int64_t d = 0; d < depth; d += kRun, start = c) {
    for (int64_t at = 0, width; at < columns; at += width) {
      width = columns - at == kWidest + 1 ? 3 : std::min<int64_t>(columns - at, kWidest);
      with_constant<kWidest>(width, [&](auto tile_columns) SHALLOW_INLINE_LAMBDA {
        constexpr int kColumns = decltype(tile_columns)::value;
        constexpr int kRows = std::max(kRegisters / 8, 3 * kRegisters / 8 / kColumns);
        for_row_groups<kRows, 2, 1>(
            rows, [&](int64_t row, int64_t tiles, auto height) SHALLOW_INLINE_LAMBDA {
              dot_tiles<term, decltype(height)::value, kColumns, T>(
                  a.at(row, d), b.at(at, d), start.at(row, at), c.at(row, at), tiles,
                  std::min(kRun, depth - d));
            });
      });
    }
  }
}

// Rough costs of the two products, in multiply-adds of whole vectors.
template <class T>
double multiply_cost(int64_t rows, int64_t columns, int64_t depth) {
  return double(rows) * ceil_div(columns, kLanes<T>) * (depth + 2);
}

template <class T>
double dot_cost(int64_t rows, int64_t columns, int64_t depth) {
  return double(rows) * columns * (1.2 * ceil_div(depth, kLanes<T>) + 3);
}

template <class T>
double transpose_cost(int64_t rows, int64_t columns) {
  return 10.0 * rows * columns / kLanes<T>;
}

// Whether to transpose b for `multiply`, rather than hand it to `dot`.
template <class T>
bool transposing_pays(int64_t rows, int64_t columns, int64_t depth) {
  return transpose_cost<T>(columns, depth) + multiply_cost<T>(rows, columns, depth) <
         dot_cost<T>(rows, columns, depth);
}

}  // namespace
}  // namespace shallow_ext::cpu
