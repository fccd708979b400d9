// Sums to which several blocks contribute. Each part has a copy of its own, and the copies are
// added in a fixed order, so results repeat exactly where atomics would not.
#pragma once

#include "cuda/primitives/matrix.cuh"

namespace shallow_ext::cuda {

enum class Write { replace, add };

SHALLOW_INLINE Write add_if(bool written) { return written ? Write::add : Write::replace; }

// Where a kernel puts its parts. Every part must write every element. Rows are contiguous.
template <class T>
struct Sink {
  Matrix<T> first_part;
  int64_t part_stride;
  Write write;

  SHALLOW_INLINE bool wanted() const { return first_part.data; }

  SHALLOW_INLINE bool adds(bool again) const { return again || write == Write::add; }

  // Null outside the matrix, or if it is not wanted.
  __device__ __forceinline__ T* row(int64_t part, int64_t row) const {
    return wanted() && row < first_part.rows ? first_part.at(row, 0) + part * part_stride : nullptr;
  }

  // `again` is Write::add where this thread has put something in the same place before.
  __device__ __forceinline__ void put(int64_t part, int64_t row, int64_t column, Quad<T> quad,
                                      Write again = Write::replace) const {
    Matrix<T> matrix = first_part;
    matrix.data += part * part_stride;
    if (adds(again == Write::add)) quad.add(matrix.load(row, column));
    matrix.store(row, column, quad);
  }

  __device__ __forceinline__ void put_one(int64_t part, int64_t row, int64_t column, T value,
                                          Write again = Write::replace) const {
    if (row >= first_part.rows || column >= first_part.columns) return;
    T& place = first_part.at(row, column)[part * part_stride];
    place = adds(again == Write::add) ? place + value : value;
  }
};

template <class T>
struct PartialSums {
  Matrix<T> total;
  int64_t parts;
  Write write;
  Scratch<T> copies;  // null if the only part goes straight to the total

  // An absent `total` gives a sink that is not wanted.
  PartialSums(const Device& device, Matrix<T> total, int64_t parts, Write write = Write::replace)
      : total(total),
        parts(parts),
        write(write),
        copies(device.scratch<T>(needs_copies() ? parts * total.rows * total.columns : 0)) {}

  bool needs_copies() const {
    return total.data && (parts > 1 || (total.columns > 1 && total.column_stride != 1));
  }

  Sink<T> sink() const {
    if (!copies) return {total, 0, write};
    return {row_major(copies.get(), total.rows, total.columns), total.rows * total.columns,
            Write::replace};
  }
};

constexpr int kMostFinished = 4;

// Queues the sums of the parts, in one launch after the kernels that write them. Nulls are skipped.
template <class T>
void finish(const Device& device, const PartialSums<T>* const (&sums)[kMostFinished]);

// Each of `blocks` blocks has `steps` steps to take, and the GPU holds `resident` blocks at once.
// Gives the length of the parts that the steps are best cut into, so that its waves are full.
inline int64_t steps_per_part(int64_t blocks, int64_t steps, int64_t resident) {
  constexpr int kMostWaves = 6, kStepsToStart = 3;
  const auto time = [&](int64_t length) {
    return ceil_div(blocks * ceil_div(steps, length), resident) * (length + kStepsToStart);
  };
  int64_t best = steps;
  for (int waves = 1; waves <= kMostWaves; ++waves) {
    const int64_t length = ceil_div(steps, clamped(waves * resident / blocks, 1, steps));
    if (time(length) < 0.95 * time(best)) best = length;
  }
  return best;
}

}  // namespace shallow_ext::cuda
