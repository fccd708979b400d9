// What the product form of the distance needs to know of all the centres.
#pragma once

#include "common/rbf/radial.h"
#include "cuda/primitives/warp.cuh"
#include "cuda/rbf/pairs.cuh"

namespace shallow_ext::cuda {
namespace {  // the shared formulas are private to each file

// One feature of the common origin, which keeps norms small beside distances. It is the mean of a
// sample of the centres. One that is not finite must not spoil the others.
template <class T>
__device__ __forceinline__ T origin_at(const Matrix<const T>& centers, int64_t feature) {
  constexpr int kSampled = 32;
  T mean = 0;
#pragma unroll
  for (int i = 0; i < kSampled; ++i) {
    const T value = *centers.at(uint64_t(i) * centers.rows / kSampled, feature);
    mean += fabs(value) <= kLargest<T> ? value / kSampled : 0;
  }
  return mean;
}

template <class T>
struct WarpLeasts {
  T of[kWarps];
};

// By a whole block, with room for a number from each warp.
template <class T>
__device__ __forceinline__ void find_coeff_scale(const Sigmas<T>& sigmas, T* shared, T* scale) {
  T narrowest = kLargest<T>;
#pragma unroll 8
  for (int64_t center = threadIdx.x; center < (uses_width(sigmas.radial) ? sigmas.count : 0);
       center += kThreads) {
    narrowest = fmin(narrowest, fabs(sigmas.data[center]));
  }
  narrowest = lane_least(narrowest);
  if (lane_index() == 0) shared[warp_index()] = narrowest;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int warp = 0; warp < kWarps; ++warp) narrowest = fmin(narrowest, shared[warp]);
  *scale = coeff_scale(sigmas.radial, narrowest);
}

}  // namespace
}  // namespace shallow_ext::cuda
