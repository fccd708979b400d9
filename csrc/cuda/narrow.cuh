// The narrow kernels on a part of a larger job.
#pragma once

#include "cuda/kernels.h"
#include "cuda/partial_sums.cuh"
#include "cuda/stored_matrix.cuh"

namespace shallow_ext::cuda {

template <class T>
void narrow_values(const Device& device, const Pairs<T>& pairs, StoredMatrix<T> values);

template <class T>
void narrow_gradients(const Device& device, const Pairs<T>& pairs, StoredMatrix<T> incoming,
                      const PairGradients<T>& grads, Write per_row, Write per_center);

}  // namespace shallow_ext::cuda
