// Transposing copies, of matrices that need not be padded.
#pragma once

#include "cpu/simd/matrix.h"

namespace shallow_ext::cpu {
namespace {

// The two ways to put a vector in its place.
struct Copy {
  template <class Span, class T>
  SHALLOW_INLINE void operator()(Span span, T* to, Vec<T> value) const {
    span.store(to, value);
  }
};

template <class T>
struct Scaled {
  T factor;
  bool add;

  template <class Span>
  SHALLOW_INLINE void operator()(Span span, T* to, Vec<T> value) const {
    add ? span.add_to(to, factor * value) : span.store(to, factor * value);
  }
};

template <class T, int size = 1>
SHALLOW_INLINE void transpose_square(Vec<T>* square) {
  if constexpr (size < kLanes<T>) {
    SHALLOW_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      if (!(i & size)) swap_blocks<T, size>(square[i], square[i + size]);
    }
    transpose_square<T, 2 * size>(square);
  }
}

template <class T, class Put>
SHALLOW_INLINE void transpose_squares(Rows<const T> from, int64_t rows, int64_t columns, Rows<T> to,
                                      Put put) {
  constexpr int lanes = kLanes<T>;
  for (int64_t column = 0; column < columns; column += lanes) {
    const int64_t width = std::min<int64_t>(lanes, columns - column);
    for (int64_t row = 0; row < rows; row += lanes) {
      const int64_t height = std::min<int64_t>(lanes, rows - row);
      const auto move = [&](auto read, auto write) SHALLOW_INLINE_LAMBDA {
        const T* source = from[row] + column;
        T* target = to[column] + row;
        Vec<T> square[lanes];
        SHALLOW_UNROLL
        for (int i = 0; i < lanes; ++i, source += from.pitch) {
          square[i] = i < write.count ? read.load(source) : Vec<T>{};
        }
        transpose_square<T>(square);
        SHALLOW_UNROLL
        for (int j = 0; j < lanes; ++j, target += to.pitch) {
          if (j >= read.count) break;
          put(write, target, square[j]);
        }
      };
      constexpr Span<T, true> whole{0, lanes};
      if (width == lanes && height == lanes) {
        move(whole, whole);
      } else if (height == lanes) {
        move(Span<T, false>{0, width}, whole);
      } else if (width == lanes) {
        move(whole, Span<T, false>{0, height});
      } else {
        move(Span<T, false>{0, width}, Span<T, false>{0, height});
      }
    }
  }
}

// A few vectors hold a packed matrix with `columns` columns. This is the step that brings what
// vector `source` has of vector `target` of its transpose into the lanes gathered so far, which
// start as vector 0.
template <int lanes, int vectors, int columns, int target, int source>
struct GatherTransposed {
  static constexpr int at(int lane) {
    const int rows = lanes * vectors / columns, place = target * lanes + lane;
    const int from = place % rows * columns + place / rows;
    return from / lanes == source ? lanes + from % lanes : source == 1 ? from % lanes : lane;
  }
};

template <class T, int vectors, int columns, int target = 0, int source = 1>
SHALLOW_INLINE void transpose_packed(const Vec<T>* from, Vec<T>* to) {
  if constexpr (vectors == 1) {
    to[0] = from[0];
  } else if constexpr (target < vectors) {
    using Step = GatherTransposed<kLanes<T>, vectors, columns, target, source>;
    to[target] = shuffle<T, Step>(source == 1 ? from[0] : to[target], from[source]);
    constexpr bool last = source == vectors - 1;
    transpose_packed<T, vectors, columns, target + last, last ? 1 : source + 1>(from, to);
  }
}

// Between a packed matrix of `length` rows × `lines` and its transpose, `length` being a whole
// number of vectors. `from` is the packed one if `unzip`.
template <int lines, bool unzip, class T, class Put>
SHALLOW_INLINE void transpose_thin(Rows<const T> from, int64_t length, Rows<T> to, Put put) {
  constexpr int lanes = kLanes<T>;
  for (int64_t at = 0; at < length; at += lanes) {
    Vec<T> read[lines], turned[lines];
    SHALLOW_UNROLL
    for (int i = 0; i < lines; ++i) read[i] = load(unzip ? from[at] + i * lanes : from[i] + at);
    transpose_packed<T, lines, unzip ? lines : lanes>(read, turned);
    SHALLOW_UNROLL
    for (int i = 0; i < lines; ++i) {
      put(Span<T, true>{0, lanes}, unzip ? to[i] + at : to[at] + i * lanes, turned[i]);
    }
  }
}

// Puts from[row][column] in to[column][row].
template <class T, class Put = Copy>
SHALLOW_NOINLINE void transpose(ReadRows<T> from, int64_t rows, int64_t columns, Rows<T> to,
                                Put put = {}) {
  constexpr int kThin = kLanes<T> == 16 ? 6 : kLanes<T> / 2;  // beyond, squares take fewer shuffles
  int64_t row = 0, column = 0;
  if (columns <= kThin && from.pitch == columns && rows >= kLanes<T>) {
    row = rows - rows % kLanes<T>;
    with_constant<kThin>(columns, [&](auto lines) SHALLOW_INLINE_LAMBDA {
      transpose_thin<decltype(lines)::value, true>(from, row, to, put);
    });
  } else if (rows <= kThin && to.pitch == rows) {
    column = columns - columns % kLanes<T>;
    with_constant<kThin>(rows, [&](auto lines) SHALLOW_INLINE_LAMBDA {
      transpose_thin<decltype(lines)::value, false>(from, column, to, put);
    });
  }
  transpose_squares(from.at(row, column), rows - row, columns - column, to.at(column, row), put);
}

// The same for a whole matrix, on as many threads as it deserves.
template <class T>
void transpose_on_threads(ReadRows<T> from, int64_t rows, int64_t columns, Rows<T> to) {
  constexpr int64_t kBlock = 128;
  const int64_t across = ceil_div(columns, kBlock);
  for_pieces(threads_for(0.5 * rows * columns), across * ceil_div(rows, kBlock), 1,
             [&](int64_t block, int64_t) {
               const int64_t row = block / across * kBlock, column = block % across * kBlock;
               transpose(from.at(row, column), std::min(kBlock, rows - row),
                         std::min(kBlock, columns - column), to.at(column, row));
             });
}

template <class T>
void transpose_matrix(const T* from, int64_t rows, int64_t columns, T* to) {
  transpose_on_threads<T>({from, columns}, rows, columns, {to, rows});
}

}  // namespace
}  // namespace shallow_ext::cpu
