// The sum, lane by lane, over the warps of a block.
#pragma once

#include "cuda/primitives/warp.cuh"

namespace shallow_ext::cuda {

struct WarpSums {
  double of[kWarps][kWarp];
};

// For a kernel whose shared memory is one WarpSums, and which calls this once. Warp 0 gets the
// sums.
__device__ __forceinline__ double sum_over_warps(double value) {
  auto& sums = block_shared<WarpSums>();
  sums.of[warp_index()][lane_index()] = value;
  __syncthreads();
  if (warp_index() > 0) return 0;
  for (int warp = 1; warp < kWarps; ++warp) value += sums.of[warp][lane_index()];
  return value;
}

}  // namespace shallow_ext::cuda
