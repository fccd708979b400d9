// The steps from which the wide RBF kernels are put together. Distances and gradients are matrix
// products on centred data. Pairs that are close beside their norms would lose digits that way, so
// they are done from differences instead.
#pragma once

#include "cuda/pairs.cuh"
#include "cuda/partial_sums.cuh"
#include "cuda/stored_matrix.cuh"
#include "cuda/warp.cuh"

namespace shallow_ext::cuda {

// The rows of x, or the centres.
template <class T>
struct Points {
  Matrix<const T> given, centred;
  const T* norms;  // squared, of the centred points

  // grad = Σ pulls × (these - others) / pull scale, unless grad is absent.
  void sum_pulls(const Device& device, Matrix<const T> pulls, const Points& others,
                 const T* pull_scale, Matrix<T> grad, Write write) const;
};

// A rectangle of pairs.
template <class T>
struct Slab {
  Points<T> x, positions;
  Sigmas<T> sigmas;
  Matrix<const T> distances;  // absent unless already known
  const T* pull_scale;

  void evaluate(const Device& device, StoredMatrix<T> values) const;

  // Outputs that are absent are skipped. `pulls` may be the same matrix as `incoming`.
  // `grad_sigmas` is a single row.
  void differentiate(const Device& device, StoredMatrix<T> incoming, Matrix<T> pulls,
                     Matrix<T> values, Matrix<T> grad_sigmas, Write write) const;
};

// Centred copies of x and of the centres, their norms, and the pull scale.
template <class T>
class CentredPairs {
 public:
  CentredPairs(const Device& device, const Pairs<T>& pairs);

  Slab<T> slab(Span rows, Span centers) const;

 private:
  Pairs<T> pairs_;
  ScratchMatrix<T> centred_;  // x, the centres, and then the origin
  Scratch<T> norms_;          // and then the pull scale
};

// A stored pull has its last bit set if its pair is close. Zero is never marked, and stays zero.
__device__ __forceinline__ float marked(float pull, bool close) {
  return __uint_as_float((__float_as_uint(pull) & ~1u) | (close && pull != 0));
}
__device__ __forceinline__ double marked(double pull, bool close) {
  return __longlong_as_double((__double_as_longlong(pull) & ~1ll) | (close && pull != 0));
}
__device__ __forceinline__ bool is_marked(float pull) { return __float_as_uint(pull) & 1; }
__device__ __forceinline__ bool is_marked(double pull) { return __double_as_longlong(pull) & 1; }

// The squared distance between two points, by a whole warp. visit(feature, differences) sees each
// quad.
template <class T, class Visit>
__device__ __forceinline__ T warp_distance(const T* a, const T* b, int64_t features,
                                           const Visit& visit) {
  constexpr int kRun = 64 * 4 * kWarp;  // before rounding errors could mount up
  T total = 0;
  for (int64_t run = 0; run < features; run += kRun) {
    Quad<T> sums{};
#pragma unroll 1
    for (int64_t f = run + 4 * lane_index(); f < least(run + kRun, features); f += 4 * kWarp) {
      Quad<T> difference = load_quad(a + f, features - f);
      difference.add(load_quad(b + f, features - f), -1);
      visit(f, difference);
      SHALLOW_FOUR(j) sums[j] += difference[j] * difference[j];
    }
    total += sums.sum();
  }
  return lane_sum(total);
}

}  // namespace shallow_ext::cuda
