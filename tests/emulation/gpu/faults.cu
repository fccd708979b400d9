// Kernels that each break one rule of CUDA, to show that the emulation notices.
#include "cuda/primitives/matrix.cuh"
#include "cuda/primitives/warp.cuh"
#include "emulated_device.h"

namespace emulation {
namespace {

using namespace shallow_ext::cuda;

struct Lanes {
  float of[kWarp];
};

__global__ void nothing(float*) {}

__global__ void misaligned_load(float* data) {
  if (threadIdx.x > 0) return;
  const Quad<float> quad = *reinterpret_cast<const Quad<float>*>(data + 1);
  store_whole_quad(quad, data);
}

__global__ void misaligned_store(float* data) {
  if (threadIdx.x == 0) store_whole_quad(Quad<float>{}, data + 1);
}

__global__ void beyond_shared_memory(float*) { (&block_shared<float>())[threadIdx.x + 1] = 0; }

__global__ void lane_outside_mask(float*) { __shfl_sync(0xFFFFu, 1, 0); }

__global__ void source_outside_mask(float*) {
  if (threadIdx.x < 16) __shfl_sync(0xFFFFu, 1, 16);
}

__global__ void skipped_barrier(float*) {
  if (threadIdx.x > 0) __syncthreads();
}

__global__ void assumed_lockstep(float* data) {
  auto& lanes = block_shared<Lanes>();
  lanes.of[threadIdx.x] = 1;
  lane_sum(1);
  data[threadIdx.x] = lanes.of[threadIdx.x ^ 1];
}

__global__ void race_between_blocks(float* data) { data[threadIdx.x] = blockIdx.x; }

}  // namespace

// In the order of FAULTS in test_emulator.py.
void commit_fault(const Device& device, int fault) {
  const auto data = device.scratch<float>(kWarp);
  const cudaLaunchConfig_t greedy{1, 1, kDefaultSharedBytes + 1, cudaStream_t(device.stream)};
  const cudaLaunchConfig_t default_stream{1, 1, 0, nullptr};
  const auto on = [&](Grid grid, auto kernel) { launch<Lanes>(device, grid, kernel, data.get()); };
  const std::function<void()> faults[] = {
      [&] { on({1, kMostThreads + 1}, nothing); },
      [&] { on({0}, nothing); },
      [&] { on({kMostBlocks + 1}, nothing); },
      [&] { check(cudaLaunchKernelEx(&greedy, nothing, nullptr)); },
      [&] { check(cudaLaunchKernelEx(&default_stream, nothing, nullptr)); },
      [&] { on({1, kWarp}, misaligned_load); },
      [&] { on({1, kWarp}, misaligned_store); },
      [&] { on({1, kWarp}, beyond_shared_memory); },
      [&] { on({1, kWarp}, lane_outside_mask); },
      [&] { on({1, kWarp}, source_outside_mask); },
      [&] { on({1, kWarp}, skipped_barrier); },
      [&] { on({1, kWarp}, assumed_lockstep); },
      [&] { on({2, kWarp}, race_between_blocks); }};
  faults[fault]();
}

}  // namespace emulation
