// What lets one header compile for the host and for the GPU.
#pragma once

#include <cstdint>
#include <limits>

#ifdef __CUDACC__
#define SHALLOW_INLINE __host__ __device__ __forceinline__
#define SHALLOW_UNROLL
#else
#define SHALLOW_INLINE inline __attribute__((always_inline))
#define SHALLOW_UNROLL _Pragma("GCC unroll 32")
#endif

// Starts a function over the arithmetic `M`, in which T is a number and V holds one or more.
#define SHALLOW_FORMULA                                                \
  template <class M, class T = typename M::T, class V = typename M::V> \
  static SHALLOW_INLINE

namespace shallow_ext {

using std::int32_t;
using std::int64_t;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;

template <class T>
constexpr T kLargest = std::numeric_limits<T>::max();
template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();
template <class T>
constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();
template <class T>
constexpr T kLog2E = T(1.4426950408889634);

// Terms that are summed in float before rounding errors could mount up.
constexpr int kSummedRun = 128;

SHALLOW_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
SHALLOW_INLINE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace shallow_ext
