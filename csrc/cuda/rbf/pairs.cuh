// Views of the arrays in `Pairs`.
#pragma once

#include "common/rbf/arguments.h"
#include "cuda/primitives/partial_sums.cuh"

namespace shallow_ext::cuda {

// The side whose points a thread keeps, while those of the other pass by.
enum class Own { rows, centers };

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

template <class T>
struct PairSums {
  PartialSums<T> x, centers, sigmas;

  PairSums(const Device& device, const Pairs<T>& pairs, const PairGradients<T>& grads,
           int64_t row_parts, int64_t center_parts, Write per_row, Write per_center)
      : x(device, row_major(grads.x, pairs.rows, pairs.features), row_parts, per_row),
        centers(device, row_major(grads.centers, pairs.num_centers, pairs.features), center_parts,
                per_center),
        sigmas(device, row_major(grads.sigmas, pairs.num_centers, 1), center_parts, per_center) {}
};

}  // namespace shallow_ext::cuda
