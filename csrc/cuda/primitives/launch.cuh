// Checked kernel launches. Grids have one dimension, the only one that reaches past 65,535 blocks.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>
#include <type_traits>

#include "common/errors.h"
#include "cuda/device.h"
#include "cuda/primitives/divisor.cuh"
#include "cuda/primitives/ptx.cuh"

namespace shallow_ext::cuda {

constexpr int kThreads = 256;
constexpr int kWarp = 32;
constexpr int kWarps = kThreads / kWarp;
constexpr int64_t kMostBlocks = kLargest<int32_t>;

SHALLOW_INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
SHALLOW_INLINE int64_t clamped(int64_t value, int64_t low, int64_t high) {
  return value < low ? low : least(value, high);
}

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  if (status == cudaErrorMemoryAllocation) out_of_memory(true, "room to launch a kernel");
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

struct Grid {
  int64_t blocks;
  int threads = kThreads;
};

struct NoShared {};

// Each block gets one uninitialised `Shared`, which the kernel reaches through block_shared.
template <class Shared = NoShared, class... Parameters, class... Arguments>
void launch(const Device& device, Grid grid, void (*kernel)(Parameters...),
            const Arguments&... arguments) {
  static_assert(sizeof(Shared) <= 64 << 10, "Turing GPUs have no more");
  if constexpr (sizeof(Shared) > 48 << 10) {
    check(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)));
  }
  if (grid.blocks > kMostBlocks) refuse("the input is too large for a CUDA grid");
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(unsigned(grid.blocks));
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = std::is_empty_v<Shared> ? 0 : sizeof(Shared);
  config.stream = static_cast<cudaStream_t>(device.stream);
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

template <class Shared>
__device__ __forceinline__ Shared& block_shared() {
  return *static_cast<Shared*>(ptx::shared_memory());
}

// Waits until the whole block's asynchronous copies have arrived.
__device__ __forceinline__ void await_copies() {
  ptx::wait_for_copies();
  __syncthreads();
}

}  // namespace shallow_ext::cuda
