// What this library was built for, and what a GPU offers. Nothing here creates a context or changes
// the current device.
#include <string>

#include "cuda/compatibility.h"
#include "cuda/primitives/launch.cuh"

#define SHALLOW_EXPORT extern "C" __attribute__((visibility("default")))

namespace shallow_ext::cuda {
namespace {

constexpr int kArchitectures[] = {__CUDA_ARCH_LIST__};

}  // namespace

Capabilities capabilities_of(int device) {
  int count = 0, major = 0;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device));
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  bool tensor_cores = false;
  for (const int built : kArchitectures) tensor_cores |= built >= 800 && built / 100 <= major;
  return {count, tensor_cores};
}

SHALLOW_EXPORT const char* shallow_ext_cuda_architectures() {
  static const std::string list = [] {
    std::string text;
    for (const int built : kArchitectures) text += "," + std::to_string(built);
    return text.substr(1);
  }();
  return list.c_str();
}

SHALLOW_EXPORT int shallow_ext_cuda_usable(int device) {
  int major = 0, minor = 0, driver = 0;
  // The first call fails if the driver is missing or too old for this runtime.
  if (cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device) != cudaSuccess ||
      cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device) != cudaSuccess ||
      cudaDriverGetVersion(&driver) != cudaSuccess) {
    cudaGetLastError();
    return 0;
  }
  return has_code_for(100 * major + 10 * minor, {__CUDA_ARCH_LIST__}, driver >= CUDART_VERSION);
}

}  // namespace shallow_ext::cuda
