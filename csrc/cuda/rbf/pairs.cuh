// Views of the arrays in `Pairs`.
#pragma once

#include "common/rbf/arguments.h"
#include "cuda/primitives/matrix.cuh"

namespace shallow_ext::cuda {

template <class T>
struct Sigmas {
  Radial radial;
  const T* data;
  int64_t count;
};

template <class T>
SHALLOW_INLINE Matrix<const T> x_of(const Pairs<T>& pairs) {
  return row_major(pairs.x, pairs.rows, pairs.features);
}

template <class T>
SHALLOW_INLINE Matrix<const T> centers_of(const Pairs<T>& pairs) {
  return row_major(pairs.centers, pairs.num_centers, pairs.features);
}

template <class T>
SHALLOW_INLINE Sigmas<T> sigmas_of(const Pairs<T>& pairs) {
  return {pairs.radial, pairs.sigmas, pairs.num_centers};
}

// The output layer's weights, or their gradient, as centres × outputs.
template <class Args, class T>
Matrix<T> by_center(const Args& args, T* weights) {
  return row_major(weights, args.outputs, args.pairs.num_centers).transposed();
}

// Its outputs, or their gradient, as rows × outputs.
template <class Args, class T>
Matrix<T> by_row(const Args& args, T* outputs) {
  return row_major(outputs, args.pairs.rows, args.outputs);
}

}  // namespace shallow_ext::cuda
