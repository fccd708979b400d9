// Stands in for CUDA's header. It has only what the kernels use, so anything new fails to compile
// here until it is emulated.
#pragma once

#include <math.h>

#include <bit>
#include <cstring>
#include <map>
#include <tuple>
#include <vector>

#include "scheduler.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)

inline void __syncthreads(int site = __builtin_LINE()) { emulation::synchronize_block(site); }

inline void __syncwarp(int site = __builtin_LINE()) { emulation::synchronize_warp(site); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int site = __builtin_LINE()) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  return std::bit_cast<T>(Bits(emulation::shuffle(mask, std::bit_cast<Bits>(value), source, site)));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int site = __builtin_LINE()) {
  return __shfl_sync(mask, value, threadIdx.x % emulation::kLanes ^ flip, site);
}

inline unsigned __ballot_sync(unsigned mask, int vote, int site = __builtin_LINE()) {
  return emulation::ballot(mask, vote, site);
}

inline int atomicExch(int* address, int value) {
  return __atomic_exchange_n(address, value, __ATOMIC_RELAXED);
}

inline int min(int a, int b) { return a < b ? a : b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline double __dadd_rn(double a, double b) { return a + b; }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline long long __double_as_longlong(double value) { return std::bit_cast<long long>(value); }
inline double __longlong_as_double(long long bits) { return std::bit_cast<double>(bits); }

enum cudaError_t {
  cudaSuccess,
  cudaErrorMemoryAllocation,
  cudaErrorInvalidConfiguration,
  cudaErrorInvalidResourceHandle
};
using cudaStream_t = struct Stream*;

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInvalidConfiguration ? "invalid configuration"
                                                : "not the current stream";
}

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace emulation {

struct Launch {
  int64_t kernel, blocks, barriers;  // `kernel` is its address less that of run_grid
};
// Also serves as the handle of the current stream.
inline std::vector<Launch> launches;

inline std::map<intptr_t, size_t> granted_shared_bytes;

}  // namespace emulation

enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute, int bytes) {
  if (size_t(bytes) > emulation::kMostSharedBytes) return cudaErrorInvalidConfiguration;
  emulation::granted_shared_bytes[intptr_t(kernel)] = bytes;
  return cudaSuccess;
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  using namespace emulation;
  static_assert((std::is_trivially_copyable_v<Parameters> && ...));
  static_assert(sizeof(std::tuple<Parameters...>) <= 4096);
  const dim3 grid = config->gridDim, block = config->blockDim;
  const size_t shared_limit =
      granted_shared_bytes.emplace(intptr_t(kernel), kDefaultSharedBytes).first->second;
  if (grid.x < 1 || grid.x > INT32_MAX || block.x < 1 || block.x > kMostThreads ||
      grid.y * grid.z * block.y * block.z != 1 || config->dynamicSmemBytes > shared_limit) {
    return cudaErrorInvalidConfiguration;
  }
  if (config->stream != static_cast<void*>(&launches)) return cudaErrorInvalidResourceHandle;
  const auto body = [kernel, parameters = std::tuple<Parameters...>(arguments...)] {
    std::apply(kernel, parameters);
  };
  const int64_t barriers = run_grid(
      grid.x, block.x, config->dynamicSmemBytes,
      [](const void* context) { (*static_cast<decltype(&body)>(context))(); }, &body);
  launches.push_back({intptr_t(kernel) - intptr_t(&run_grid), grid.x, barriers});
  return cudaSuccess;
}
