// The arithmetic that the shared formulas ask for (common/rbf/radial.h), for one GPU thread.
#pragma once

#include <cmath>

#include "cuda/primitives/launch.cuh"

namespace shallow_ext::cuda {

template <class T>
struct Math;

template <>
struct Math<float> {
  using T = float;
  using V = float;
  static __device__ __forceinline__ V splat(T value) { return value; }
  static __device__ __forceinline__ V add(V a, V b) { return __fadd_rn(a, b); }
  static __device__ __forceinline__ V exp2_negative(V value) { return ptx::exp2(value); }
  static __device__ __forceinline__ V log(V value) { return ptx::log2(value) * 0.69314718f; }
  static __device__ __forceinline__ V sqrt(V value) { return ptx::sqrt(value); }
  static __device__ __forceinline__ V reciprocal(V value) { return ptx::reciprocal(value); }
};

// Each of these is dozens of instructions, which inlined would multiply the build time.
template <>
struct Math<double> {
  using T = double;
  using V = double;
  static __device__ __forceinline__ V splat(T value) { return value; }
  static __device__ __forceinline__ V add(V a, V b) { return __dadd_rn(a, b); }
  static __device__ __noinline__ V exp2_negative(V value) { return ::exp2(value); }
  static __device__ __noinline__ V log(V value) { return ::log(value); }
  static __device__ __noinline__ V sqrt(V value) { return ::sqrt(value); }
  static __device__ __noinline__ V reciprocal(V value) { return 1 / value; }
};

}  // namespace shallow_ext::cuda
