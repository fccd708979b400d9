// Reads a caller's matrix of any strides and storage a block at a time, so that it is never copied
// whole.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/half.h"
#include "cpu/simd/transpose.h"

namespace shallow_ext::cpu {
namespace {

template <class T>
SHALLOW_INLINE void read_line(const StoredMatrix& from, int64_t first, int64_t stride,
                              int64_t count, T* to) {
  if constexpr (sizeof(T) == 4) {
    if (from.storage != Storage::native) {
      const uint16_t* halves = static_cast<const uint16_t*>(from.data) + first;
      return widen_row(halves, stride, count, from.storage, to);
    }
  }
  const T* line = static_cast<const T*>(from.data) + first;
  if (stride > 1) {
    for (int64_t j = 0; j < count; ++j) to[j] = line[j * stride];
  } else {
    for_spans<T>(count, [&](auto span) SHALLOW_INLINE_LAMBDA {
      span.store(to, stride ? span.load(line) : splat(*line));
    });
  }
}

template <class T>
SHALLOW_INLINE void prefetch_line(const StoredMatrix& from, int64_t first, int64_t count) {
  const int64_t size = from.storage == Storage::native ? sizeof(T) : 2;
  for (int64_t byte = 0; byte < count * size; byte += 64) {
    prefetch(static_cast<const char*>(from.data), first * size + byte);
  }
}

template <class T>
void read_column_major(const StoredMatrix& from, int64_t first, int64_t rows, int64_t columns,
                       Rows<T> to) {
  const int64_t across = from.column_stride;
  for_ranges({0, columns}, kLanes<T>, [&](Range these) {
    const int64_t at = first + these.begin * across;
    // The processor cannot follow so many streams, so ask for the rows that will be read next.
    for (int64_t j = 0; j < these.count; ++j) prefetch_line<T>(from, at + j * across + rows, rows);
    if (from.storage == Storage::native) {
      return transpose({static_cast<const T*>(from.data) + at, across}, these.count, rows,
                       to.at(0, these.begin));
    }
    constexpr int64_t kRun = 128;
    alignas(64) T widened[kLanes<T> * kRun];
    for_ranges({0, rows}, kRun, [&](Range run) {
      for (int64_t j = 0; j < these.count; ++j) {
        read_line(from, at + j * across + run.begin, 1, run.count, widened + j * kRun);
      }
      transpose({widened, kRun}, these.count, run.count, to.at(run.begin, these.begin));
    });
  });
}

template <class T>
SHALLOW_NOINLINE void read_block(const StoredMatrix& from, Range rows, Range columns, Rows<T> to) {
  const int64_t down = from.row_stride, across = from.column_stride;
  const int64_t first = rows.begin * down + columns.begin * across;
  if (to.pitch == columns.count && (columns.count == 1 || down == columns.count * across)) {
    read_line(from, first, columns.count == 1 ? down : across, rows.count * columns.count, to.data);
  } else if (down == 1 && across > 1 && rows.count > 1) {
    read_column_major(from, first, rows.count, columns.count, to);
  } else {
    for (int64_t i = 0; i < rows.count; ++i) {
      if (across == 1)
        prefetch_line<T>(from, first + (i + 4) * down, std::min<int64_t>(columns.count, 256));
      read_line(from, first + i * down, across, columns.count, to[i]);
    }
  }
}

// Hands out blocks of at most `rows` × `columns`: in place if it can, and otherwise as a copy that
// lasts until the next.
template <class T>
class BlockReader {
 public:
  // If `packed`, blocks span the matrix, and come with no gaps between their rows.
  BlockReader(const StoredMatrix& matrix, int64_t rows, int64_t columns, bool packed = false)
      : matrix_(matrix),
        in_place_(matrix.storage == Storage::native &&
                  (matrix.column_stride == 1 || (columns == 1 && packed)) &&
                  (!packed || matrix.row_stride == columns)),
        repeats_(matrix.row_stride == 0 && !packed),
        copy_(in_place_ ? 0 : rows, columns, packed || columns < 4 * kLanes<T>) {}

  bool in_place() const { return in_place_; }

  Rows<const T> operator()(Range rows, Range columns) const {
    if (in_place_) {
      return Rows<const T>{static_cast<const T*>(matrix_.data), matrix_.row_stride}.at(
          rows.begin, columns.begin);
    }
    read_block<T>(matrix_, {rows.begin, repeats_ ? 1 : rows.count}, columns, copy_);
    return {copy_.data, repeats_ ? 0 : copy_.pitch};
  }

 private:
  const StoredMatrix matrix_;
  const bool in_place_, repeats_;
  Scratch<T> copy_;
};

inline void narrow_block(Rows<const float> from, int64_t rows, int64_t columns, Storage storage,
                         Rows<uint16_t> to) {
  if (from.pitch == columns && to.pitch == columns) {
    return narrow_row(from.data, rows * columns, storage, to.data);
  }
  for (int64_t i = 0; i < rows; ++i) narrow_row(from[i], columns, storage, to[i]);
}

// Whole arrays, to and from the 16-bit types.
inline void widen_array(const uint16_t* from, int64_t count, Storage storage, float* to) {
  for_pieces(threads_for(0.25 * count), count, 1 << 15, [&](int64_t begin, int64_t end) {
    widen_row(from + begin, 1, end - begin, storage, to + begin);
  });
}

inline void narrow_array(const float* from, int64_t count, Storage storage, uint16_t* to) {
  for_pieces(threads_for(0.25 * count), count, 1 << 15, [&](int64_t begin, int64_t end) {
    narrow_row(from + begin, end - begin, storage, to + begin);
  });
}

}  // namespace
}  // namespace shallow_ext::cpu
