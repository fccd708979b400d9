// The direct kernels on a part of a larger job.
#pragma once

#include "cuda/kernels.h"
#include "cuda/rbf/pairs.cuh"
#include "cuda/rbf/stored_matrix.cuh"

namespace shallow_ext::cuda {

template <class T>
void direct_values(const Device& device, const Pairs<T>& pairs, StoredMatrix<T> values);

template <class T>
void direct_gradients(const Device& device, const Pairs<T>& pairs, StoredMatrix<T> incoming,
                      const PairGradients<T>& grads, Write per_row, Write per_center);

}  // namespace shallow_ext::cuda
