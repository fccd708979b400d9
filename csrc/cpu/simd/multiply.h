// The register-tiled matrix product under every dense kernel.
#pragma once

#include "common/rbf/metrics.h"
#include "cpu/simd/matrix.h"

namespace shallow_ext::cpu {
namespace {

enum class Term { product, squared_difference };

template <Term term, class V>
SHALLOW_INLINE V term_of(V a, V b) {
  return term == Term::product ? a * b : Isotropic::term(a, b);
}

// The left operand is read one number at a time, so it may have any strides.
template <class T>
struct Strided {
  const T* data;
  int64_t row_stride, depth_stride;
};

template <class P>
Strided<std::remove_const_t<P>> by_rows(Rows<P> matrix) {
  return {matrix.data, matrix.pitch, 1};
}

template <class P>
Strided<std::remove_const_t<P>> by_columns(Rows<P> matrix) {
  return {matrix.data, 1, matrix.pitch};
}

constexpr int kTileRows = 6;
constexpr int kTileVectors = kRegisters / 8;

template <Term term, int rows, class T, class Stretch>
SHALLOW_NOINLINE void multiply_tiles(const Strided<T>& a, Rows<const T> b,
                                     const Rows<const T>& start, const Rows<T>& c, int64_t tiles,
                                     int64_t depth, Stretch stretch) {
  constexpr int vectors = Stretch::vectors;
  const int64_t row_stride = a.row_stride, depth_stride = a.depth_stride;
  const int64_t start_pitch = start.pitch, pitch = c.pitch;
  const T *first = a.data, *from = start.data;
  for (T* to = c.data; tiles > 0; --tiles, first += rows * row_stride) {
    Vec<T> sums[rows][vectors];
    SHALLOW_UNROLL
    for (int i = 0; i < rows * vectors; ++i) sums[i / vectors][i % vectors] = Vec<T>{};
    const T *left = first, *right = b.data;
    int64_t remaining = depth;
    do {
      Vec<T> across[vectors];
      SHALLOW_UNROLL
      for (int j = 0; j < vectors; ++j) across[j] = stretch.load(right, j);
      SHALLOW_UNROLL
      for (int i = 0; i < rows; ++i) {
        const Vec<T> down = splat(left[i * row_stride]);
        SHALLOW_UNROLL
        for (int j = 0; j < vectors; ++j) sums[i][j] += term_of<term>(down, across[j]);
      }
      left += depth_stride;
      right += b.pitch;
    } while (--remaining);
    if (from) {
      SHALLOW_UNROLL
      for (int i = 0; i < rows; ++i, from += start_pitch) {
        SHALLOW_UNROLL
        for (int j = 0; j < vectors; ++j) sums[i][j] += stretch.load(from, j);
      }
    }
    SHALLOW_UNROLL
    for (int i = 0; i < rows; ++i, to += pitch) {
      SHALLOW_UNROLL
      for (int j = 0; j < vectors; ++j) stretch.store(to, j, sums[i][j]);
    }
  }
}

// With so little depth, a tile would be all overhead. This holds a's numbers in registers instead,
// and writes along the rows of c.
template <Term term, int rows, int depth, class T>
SHALLOW_NOINLINE void multiply_shallow(Strided<T> a, Rows<const T> b, Rows<const T> start,
                                       Rows<T> c, Range range, int64_t columns) {
  for (int64_t row = range.begin; row < range.end(); row += rows) {
    Vec<T> down[rows][depth];
    SHALLOW_UNROLL
    for (int i = 0; i < rows * depth; ++i) {
      down[i / depth][i % depth] =
          splat(a.data[(row + i / depth) * a.row_stride + i % depth * a.depth_stride]);
    }
    for_spans<T>(columns, [&](auto span) SHALLOW_INLINE_LAMBDA {
      Vec<T> across[depth];
      SHALLOW_UNROLL
      for (int d = 0; d < depth; ++d) across[d] = span.load(b[d]);
      SHALLOW_UNROLL
      for (int i = 0; i < rows; ++i) {
        Vec<T> sum{};  // from 0, or the compiler may choose which product to fuse
        SHALLOW_UNROLL
        for (int d = 0; d < depth; ++d) sum += term_of<term>(down[i][d], across[d]);
        span.store(c[row + i], start.data ? sum + span.load(start[row + i]) : sum);
      }
    });
  }
}

// c[i][j] = start[i][j] + the sum over d < depth of term(a[i][d], b[d][j]), with a column per lane.
// `start` may be null, c itself, or one row with a pitch of 0. Nothing need be padded, but whole
// vectors are quicker. Sums are taken in short runs, which keeps a run of b in the first-level
// cache and rounding errors small. A row's result does not depend on how many rows come with it.
template <Term term, class T>
SHALLOW_NOINLINE void multiply(Strided<T> a, ReadRows<T> b, Rows<T> c, int64_t rows,
                               int64_t columns, int64_t depth, ReadRows<T> start = {}) {
  constexpr int kShallow = 4;
  if (depth <= kShallow && columns > kTileVectors * kLanes<T>) {
    return with_constant<kShallow>(depth, [&](auto terms) SHALLOW_INLINE_LAMBDA {
      for_row_groups<2, 1>(
          rows, [&](int64_t row, int64_t groups, auto height) SHALLOW_INLINE_LAMBDA {
            multiply_shallow<term, decltype(height)::value, decltype(terms)::value, T>(
                a, b, start, c, {row, groups * height}, columns);
          });
    });
  }
  const int64_t run = depth <= kSummedRun ? depth : ceil_div(depth, ceil_div(depth, kSummedRun));
  for (int64_t d = 0; d < depth; d += run, start = c) {
    const auto take = [&](int64_t row, int64_t tiles, auto height, int64_t at,
                          auto stretch) SHALLOW_INLINE_LAMBDA {
      multiply_tiles<term, decltype(height)::value, T>(
          {a.data + row * a.row_stride + d * a.depth_stride, a.row_stride, a.depth_stride},
          b.at(d, at), start.at(row, at), c.at(row, at), tiles, std::min(run, depth - d), stretch);
    };
    // One or two rows need wider tiles to keep enough sums in flight.
    if (term == Term::product && rows <= 2) {
      for_stretches<T, 2 * kTileVectors>(
          columns, [&](int64_t at, auto stretch) SHALLOW_INLINE_LAMBDA {
            with_constant<2>(
                rows, [&](auto height) SHALLOW_INLINE_LAMBDA { take(0, 1, height, at, stretch); });
          });
      continue;
    }
    for_stretches<T, kTileVectors>(columns, [&](int64_t at, auto stretch) SHALLOW_INLINE_LAMBDA {
      for_row_groups<kTileRows, 2, 1>(
          rows, [&](int64_t row, int64_t tiles, auto height)
                    SHALLOW_INLINE_LAMBDA { take(row, tiles, height, at, stretch); });
    });
  }
}

}  // namespace
}  // namespace shallow_ext::cpu
