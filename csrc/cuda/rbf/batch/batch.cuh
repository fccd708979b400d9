// The kernels for any metric, reduction and size, as nearby.cu calls them.
#pragma once

#include "cuda/kernels.h"

namespace shallow_ext::cuda {

// Points that are taken or skipped together. A warp's own points are then one leaf.
constexpr int kLeafPoints = 32;

// What a walk needs to skip far pairs. Without it, a walk takes them all.
struct Nearby {
  void *row_nodes, *center_nodes;  // of two BoundsTrees
  const int* pays;                 // only the GPU knows this
  bool is_backed;                  // whether other kernels do the job if it does not pay

  __device__ __forceinline__ bool skips() const { return pays && *pays; }
  __device__ __forceinline__ bool is_idle() const { return is_backed && !*pays; }
};

template <class T>
void walk_pairs(const Device&, const RbfBatchForward<T>&, const Nearby&);
template <class T>
void walk_pairs(const Device&, const RbfBatchBackward<T>&, const Nearby&);
template <class T>
void walk_pairs(const Device&, const RbfLinearDirectional<T>&, const Nearby&);

#define SHALLOW_INSTANTIATE_WALK(Args)                                        \
  template void walk_pairs(const Device&, const Args<float>&, const Nearby&); \
  template void walk_pairs(const Device&, const Args<double>&, const Nearby&)

}  // namespace shallow_ext::cuda
