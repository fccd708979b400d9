// Work within a warp. All 32 lanes must call these together.
#pragma once

#include "cuda/primitives/quad.cuh"

namespace shallow_ext::cuda {

constexpr unsigned kAllLanes = 0xFFFFFFFFu;

__device__ __forceinline__ int lane_index() { return threadIdx.x % kWarp; }
__device__ __forceinline__ int warp_index() { return threadIdx.x / kWarp; }
__device__ __forceinline__ int64_t thread_in_grid() {
  return int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
}
__device__ __forceinline__ int64_t warp_in_grid() {
  return int64_t(blockIdx.x) * kWarps + warp_index();
}

// The sum over each aligned group of `width` lanes, the same in all of them.
template <int width = kWarp, class T>
__device__ __forceinline__ T lane_sum(T value) {
#pragma unroll
  for (int gap = width / 2; gap; gap /= 2) value += __shfl_xor_sync(kAllLanes, value, gap);
  return value;
}

template <int width = kWarp, class T>
__device__ __forceinline__ T lane_least(T value) {
#pragma unroll
  for (int gap = width / 2; gap; gap /= 2) {
    value = fmin(value, __shfl_xor_sync(kAllLanes, value, gap));
  }
  return value;
}

template <int width, class T>
__device__ __forceinline__ T lane_most(T value) {
  return -lane_least<width>(-value);
}

// Four lanes, `gap` apart, add up their quads, and the n-th of them gets element n. That takes
// three shuffles, where four sums would take eight.
template <int gap, class T>
__device__ __forceinline__ T spread_sum(const Quad<T>& quad) {
  const auto trade = [](T first, T second, int distance) {
    const bool upper = lane_index() & distance;
    return (upper ? second : first) + __shfl_xor_sync(kAllLanes, upper ? first : second, distance);
  };
  const T even = trade(quad[0], quad[2], 2 * gap);
  return trade(even, trade(quad[1], quad[3], 2 * gap), gap);
}

// The index of the lowest set bit.
__device__ __forceinline__ int first_bit(unsigned bits) { return __ffs(int(bits)) - 1; }

}  // namespace shallow_ext::cuda
