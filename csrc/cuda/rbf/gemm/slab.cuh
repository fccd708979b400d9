// The steps from which the gemm RBF kernels are put together. Distances and gradients are matrix
// products on centred data. Pairs that are close beside their norms would lose digits that way, so
// they are done from differences instead.
#pragma once

#include "cuda/primitives/partial_sums.cuh"
#include "cuda/primitives/warp.cuh"
#include "cuda/rbf/pairs.cuh"
#include "cuda/rbf/stored_matrix.cuh"

namespace shallow_ext::cuda {

// The rows of x, or the centres.
template <class T>
struct Points {
  Matrix<const T> given, centred;
  const T* norms;  // squared, of the centred points

  // grad = Σ grad_coeffs × (these - others) / coefficient scale, unless grad is absent.
  void add_gradients(const Device& device, Matrix<const T> grad_coeffs, const Points& others,
                     const T* coeff_scale, Matrix<T> grad, Write write) const;
};

// A rectangle of pairs.
template <class T>
struct Slab {
  Points<T> x, centers;
  Sigmas<T> sigmas;
  Matrix<const T> distances;  // absent unless already known
  const T* coeff_scale;

  void evaluate(const Device& device, StoredMatrix<T> values) const;

  // Outputs that are absent are skipped. `grad_coeffs` may be the same matrix as `incoming`.
  // `grad_sigmas` is a single row.
  void differentiate(const Device& device, StoredMatrix<T> incoming, Matrix<T> grad_coeffs,
                     Matrix<T> values, Matrix<T> grad_sigmas, Write write) const;
};

// Centred copies of x and of the centres, their norms, and the coefficient scale.
template <class T>
class CentredPairs {
 public:
  CentredPairs(const Device& device, const Pairs<T>& pairs);

  Slab<T> slab(Range rows, Range centers) const;

 private:
  Pairs<T> pairs_;
  ScratchMatrix<T> centred_;  // x, the centres, and then the origin
  Scratch<T> norms_;          // and then the coefficient scale
};

// A stored coefficient has its last bit set if its pair is close. Zero is never marked, and stays
// zero.
__device__ __forceinline__ float marked(float grad_coeff, bool close) {
  return __uint_as_float((__float_as_uint(grad_coeff) & ~1u) | (close && grad_coeff != 0));
}
__device__ __forceinline__ double marked(double grad_coeff, bool close) {
  return __longlong_as_double((__double_as_longlong(grad_coeff) & ~1ll) |
                              (close && grad_coeff != 0));
}
__device__ __forceinline__ bool is_marked(float grad_coeff) {
  return __float_as_uint(grad_coeff) & 1;
}
__device__ __forceinline__ bool is_marked(double grad_coeff) {
  return __double_as_longlong(grad_coeff) & 1;
}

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
