// A rows × centres matrix that may hold 16-bit numbers, converted as it is read and written.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "common/rbf/arguments.h"
#include "cuda/primitives/matrix.cuh"

namespace shallow_ext::cuda {

template <class T>
struct StoredMatrix {
  Matrix<void> layout;
  Storage storage;

  static StoredMatrix of(const RbfForward<T>& args) {
    return {row_major(args.out, args.pairs.rows, args.pairs.num_centers), args.storage};
  }
  static StoredMatrix of(const RbfBackward<T>& args) {
    return {{const_cast<void*>(args.grad_out), args.pairs.rows, args.pairs.num_centers,
             args.row_stride, args.column_stride},
            args.storage};
  }
  static StoredMatrix of(const Matrix<T>& matrix) {
    return {retyped<void>(matrix), Storage::native};
  }

  StoredMatrix block(Range rows, Range columns) const {
    const auto cut = [&](auto whole) {
      return retyped<void>(whole.rows_in(rows).columns_in(columns));
    };
    return {is_native() ? cut(retyped<T>(layout)) : cut(retyped<uint16_t>(layout)), storage};
  }

  __device__ __forceinline__ bool is_packed() const {
    return is_native() ? retyped<T>(layout).is_packed() : retyped<uint16_t>(layout).is_packed();
  }

  // read(matrix) gives a square of the elements as they are stored.
  template <class Read>
  __device__ __forceinline__ Square<T> load(const Read& read) const {
    if (is_native()) return read(retyped<T>(layout));
    const Square<uint16_t> bits = read(retyped<uint16_t>(layout));
    Square<T> square;
    SHALLOW_SQUARE(i, j) {
      square[i][j] = storage == Storage::float16 ? __half2float(__ushort_as_half(bits[i][j]))
                                                 : __uint_as_float(unsigned(bits[i][j]) << 16);
    }
    return square;
  }

  // write(matrix, square) gets the square as it is to be stored.
  template <class Writer>
  __device__ __forceinline__ void store(const Square<T>& square, const Writer& write) const {
    if (is_native()) return write(retyped<T>(layout), square);
    Square<uint16_t> bits;
    SHALLOW_SQUARE(i, j) {
      const float value = float(square[i][j]);
      // Before CUDA 12.2, Turing lacks __bfloat16_as_ushort.
      bits[i][j] = storage == Storage::float16 ? __half_as_ushort(__float2half_rn(value))
                                               : __nv_bfloat16_raw(__float2bfloat16_rn(value)).x;
    }
    write(retyped<uint16_t>(layout), bits);
  }

  __device__ __forceinline__ Square<T> load_square(int64_t top, int64_t left) const {
    return load([&](const auto& matrix) { return matrix.load_square(top, left); });
  }

  __device__ __forceinline__ void store_square(int64_t top, int64_t left,
                                               const Square<T>& square) const {
    store(square,
          [&](const auto& matrix, const auto& stored) { matrix.store_square(top, left, stored); });
  }

 private:
  SHALLOW_INLINE bool is_native() const { return sizeof(T) == 8 || storage == Storage::native; }

  template <class To, class From>
  static SHALLOW_INLINE Matrix<To> retyped(const Matrix<From>& m) {
    return {static_cast<To*>(m.data), m.rows, m.columns, m.row_stride, m.column_stride};
  }
};

}  // namespace shallow_ext::cuda
