// A matrix product that does not depend on torch's TF32 setting.
#pragma once

#include "cuda/primitives/partial_sums.cuh"

namespace shallow_ext::cuda {

// out = left × rightᵀ + bias, which may be null.
template <class T>
void multiply(const Device& device, Matrix<const T> left, Matrix<const T> right, Matrix<T> out,
              Write write, const T* bias = nullptr);

}  // namespace shallow_ext::cuda
