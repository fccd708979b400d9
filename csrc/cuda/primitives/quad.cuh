// Four elements in registers, which is what one wide load or store moves.
#pragma once

#include "cuda/primitives/launch.cuh"

// Loops that are unrolled, so that the arrays which they index stay in registers.
#define SHALLOW_UNROLLED(index, count) \
  _Pragma("unroll") for (int index = 0; index < (count); ++index)
#define SHALLOW_FOUR(index) SHALLOW_UNROLLED(index, 4)
#define SHALLOW_SQUARE(row, column) SHALLOW_FOUR(row) SHALLOW_FOUR(column)

namespace shallow_ext::cuda {

template <class T>
struct alignas(sizeof(T) < 4 ? 8 : 16) Quad {
  T element[4];

  __device__ __forceinline__ T& operator[](int index) { return element[index]; }
  __device__ __forceinline__ const T& operator[](int index) const { return element[index]; }

  __device__ __forceinline__ void add(const Quad& other, T factor = 1) {
    SHALLOW_FOUR(j) element[j] += factor * other[j];
  }
  __device__ __forceinline__ Quad times(T factor) const {
    return {{element[0] * factor, element[1] * factor, element[2] * factor, element[3] * factor}};
  }
  // For an index not known at compile time, which would otherwise move the quad out of registers.
  __device__ __forceinline__ T pick(int index) const {
    return index == 0 ? element[0] : index == 1 ? element[1] : index == 2 ? element[2] : element[3];
  }
  __device__ __forceinline__ T sum() const {
    return (element[0] + element[1]) + (element[2] + element[3]);
  }
};

template <class T>
struct Square {
  Quad<T> row[4];

  __device__ __forceinline__ Quad<T>& operator[](int index) { return row[index]; }
  __device__ __forceinline__ const Quad<T>& operator[](int index) const { return row[index]; }

  __device__ __forceinline__ Square transposed() const {
    Square result;
    SHALLOW_SQUARE(i, j) { result[j][i] = row[i][j]; }
    return result;
  }
};

template <class T>
SHALLOW_INLINE bool is_aligned(const T* data) {
  return reinterpret_cast<uintptr_t>(data) % alignof(Quad<T>) == 0;
}

// Tensor views are aligned only to their element, so each access decides for itself.
template <class T>
__device__ __forceinline__ bool is_whole_quad(const T* first, int64_t count, int64_t stride) {
  return count >= 4 && stride == 1 && is_aligned(first);
}

// Elements from `count` on are not read, and come back as zeros.
template <class T>
__device__ __forceinline__ Quad<T> load_quad(const T* first, int64_t count, int64_t stride = 1) {
  if (is_whole_quad(first, count, stride)) return *reinterpret_cast<const Quad<T>*>(first);
  Quad<T> quad{};
  SHALLOW_FOUR(j) {
    if (j < count) quad[j] = first[j * stride];
  }
  return quad;
}

template <class T>
__device__ __forceinline__ void store_whole_quad(const Quad<T>& quad, T* aligned) {
  if constexpr (std::is_same_v<T, float>) {
    ptx::store_four(aligned, quad.element);
  } else {
    *reinterpret_cast<Quad<T>*>(aligned) = quad;
  }
}

template <class T>
__device__ __forceinline__ void store_quad(const Quad<T>& quad, T* first, int64_t count,
                                           int64_t stride = 1) {
  if (is_whole_quad(first, count, stride)) return store_whole_quad(quad, first);
  SHALLOW_FOUR(j) {
    if (j < count) first[j * stride] = quad[j];
  }
}

}  // namespace shallow_ext::cuda
