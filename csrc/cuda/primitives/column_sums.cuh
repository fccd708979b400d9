// The sum over the rows of a matrix, in a fixed order.
#pragma once

#include "cuda/primitives/matrix.cuh"

namespace shallow_ext::cuda {

// Σ (matrix - subtracted), where `subtracted` is laid out like the matrix, or null.
template <class T>
Scratch<T> column_sums(const Device& device, Matrix<const T> matrix, const T* subtracted = nullptr);

}  // namespace shallow_ext::cuda
