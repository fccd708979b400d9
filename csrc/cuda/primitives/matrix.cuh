// Strided matrices in device memory, read and written four elements at a time.
#pragma once

#include "cuda/primitives/quad.cuh"

namespace shallow_ext::cuda {

struct Range {
  int64_t begin, count;
  SHALLOW_INLINE int64_t end() const { return begin + count; }
};

// The index-th piece of 0 .. whole - 1, cut into pieces of `size`.
SHALLOW_INLINE Range piece_of(int64_t whole, int64_t size, int64_t index) {
  return {index * size, least(size, whole - index * size)};
}

template <class Body>
void for_pieces(int64_t whole, int64_t size, const Body& body) {
  for (int64_t index = 0; index * size < whole; ++index) body(piece_of(whole, size, index));
}

// Loads outside the matrix give zeros, and stores there do nothing.
template <class Element>
struct Matrix {
  using T = std::remove_const_t<Element>;
  Element* data;
  int64_t rows, columns, row_stride, column_stride;

  SHALLOW_INLINE Element* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  SHALLOW_INLINE Matrix transposed() const {
    return {data, columns, rows, column_stride, row_stride};
  }
  SHALLOW_INLINE Matrix<const T> readonly() const {
    return {data, rows, columns, row_stride, column_stride};
  }
  // A matrix with no data stands for one that is absent, and so do its parts.
  SHALLOW_INLINE Matrix rows_in(Range range) const {
    return {data ? at(range.begin, 0) : data, range.count, columns, row_stride, column_stride};
  }
  SHALLOW_INLINE Matrix columns_in(Range range) const {
    return transposed().rows_in(range).transposed();
  }

  __device__ __forceinline__ Quad<T> load(int64_t row, int64_t column) const {
    return load_quad<T>(at(row, column), row < rows ? columns - column : 0, column_stride);
  }
  __device__ __forceinline__ void store(int64_t row, int64_t column, const Quad<T>& quad) const {
    store_quad(quad, at(row, column), row < rows ? columns - column : 0, column_stride);
  }

  // Whether every quad that starts at a multiple of four columns is one aligned piece of memory.
  SHALLOW_INLINE bool is_packed() const {
    return column_stride == 1 && row_stride % 4 == 0 && is_aligned(data);
  }

  // `left` is a multiple of four. Away from the edges, one test serves the whole square.
  __device__ __forceinline__ Square<T> load_square(int64_t top, int64_t left) const {
    Square<T> square;
    const T* corner = at(top, left);
    if (top + 4 > rows || left + 4 > columns) {
      SHALLOW_FOUR(i) square[i] = load(top + i, left);
    } else if (is_packed()) {
      SHALLOW_FOUR(i) square[i] = *reinterpret_cast<const Quad<T>*>(corner + i * row_stride);
    } else {
      SHALLOW_SQUARE(i, j) { square[i][j] = corner[i * row_stride + j * column_stride]; }
    }
    return square;
  }
  __device__ __forceinline__ void store_square(int64_t top, int64_t left,
                                               const Square<T>& square) const {
    if (top + 4 <= rows && left + 4 <= columns && is_packed()) {
      SHALLOW_FOUR(i) store_whole_quad(square[i], at(top, left) + i * row_stride);
    } else {
      SHALLOW_FOUR(i) store(top + i, left, square[i]);
    }
  }
};

template <class Element>
SHALLOW_INLINE Matrix<Element> row_major(Element* data, int64_t rows, int64_t columns) {
  return {data, rows, columns, columns, 1};
}

// A scratch matrix whose rows are aligned for quads.
template <class T>
struct ScratchMatrix {
  Scratch<T> memory;
  Matrix<T> matrix;

  ScratchMatrix(const Device& device, int64_t rows, int64_t columns)
      : memory(device.scratch<T>(rows * round_up(columns, 4))),
        matrix{memory.get(), rows, columns, round_up(columns, 4), 1} {}
};

}  // namespace shallow_ext::cuda
