// The radial function over the 4 rows × 4 centres that a thread holds in registers.
#pragma once

#include "common/rbf/metrics.h"
#include "common/rbf/reductions.h"
#include "cuda/primitives/math.cuh"
#include "cuda/rbf/pairs.cuh"

namespace shallow_ext::cuda {
namespace {  // the shared formulas are private to each file

// A block's 16 × 16 threads cover 64 rows × 64 centres.
constexpr int kSideQuads = 16;
constexpr int kSide = 4 * kSideQuads;

__device__ __forceinline__ int quad_down() { return threadIdx.x / kSideQuads; }
__device__ __forceinline__ int quad_across() { return threadIdx.x % kSideQuads; }

// How many of `count` points lie at or after the given quad of the tile that starts at `first`.
__device__ __forceinline__ int points_from(int64_t count, int64_t first, int quad) {
  return int(least(count - first, kSide)) - 4 * quad;
}

// Puts the pairs outside the matrix on the centre, where every term is finite.
template <class T>
__device__ __forceinline__ void clear_beyond(Square<T>& distances, int rows, int centers) {
  if (rows >= 4 && centers >= 4) return;
  SHALLOW_SQUARE(i, j) {
    if (i >= rows || j >= centers) distances[i][j] = 0;
  }
}

// Centres past the last repeat it, which leaves the narrowest width as it is.
template <class T>
__device__ __forceinline__ T sigma_of(const Sigmas<T>& sigmas, int64_t center) {
  return uses_width(sigmas.radial) ? sigmas.data[least(center, sigmas.count - 1)] : T(1);
}

// Replaces squared distances by values. width_at(i, j) is the Width of that pair's centre.
template <class T, class WidthAt>
__device__ __forceinline__ void evaluate_square(Radial radial, Square<T>& square,
                                                const WidthAt& width_at) {
  with_radial(radial, [&](auto function) {
    SHALLOW_SQUARE(i, j) {
      square[i][j] = Sum::term<decltype(function), Math<T>>(square[i][j], width_at(i, j)).value;
    }
  });
}

// Also multiplies the incoming gradient by the coefficients, and passes d_sigma(i, j, incoming,
// slope) the factors of each term of the widths' gradient.
template <class T, class WidthAt, class SigmaTerm>
__device__ __forceinline__ void differentiate_square(Radial radial, Square<T>& square,
                                                     Square<T>& incoming, const WidthAt& width_at,
                                                     const SigmaTerm& d_sigma) {
  with_radial(radial, [&](auto function) {
    SHALLOW_SQUARE(i, j) {
      const auto terms = Sum::term<decltype(function), Math<T>>(square[i][j], width_at(i, j));
      square[i][j] = terms.value;
      d_sigma(i, j, incoming[i][j], terms.d_sigma);
      incoming[i][j] *= terms.grad_coeff;
    }
  });
}

// The widths of four consecutive centres. In shared memory, this size is free of bank conflicts.
template <class T>
struct Widths {
  Quad<T> size, uncapped_inv_sigma, inv_sigma;

  __device__ __forceinline__ void set(int j, T sigma) {
    const Width<T> width = width_of<Math<T>>(sigma, 1);
    size[j] = width.size, uncapped_inv_sigma[j] = width.uncapped_inv_sigma,
    inv_sigma[j] = width.inv_sigma;
  }

  __device__ __forceinline__ Width<T> get(int j, T coeff_scale = 1) const {
    return {size[j], uncapped_inv_sigma[j], inv_sigma[j], coeff_scale};
  }

  static __device__ __forceinline__ Widths load(const Sigmas<T>& sigmas, int64_t first) {
    Widths widths;
    SHALLOW_FOUR(j) widths.set(j, sigma_of(sigmas, first + j));
    return widths;
  }

  // For a square whose columns are these centres.
  __device__ __forceinline__ void evaluate(Radial radial, Square<T>& square) const {
    evaluate_square(radial, square, [&](int, int j) { return get(j); });
  }

  __device__ __forceinline__ void differentiate(Radial radial, T coeff_scale, Square<T>& square,
                                                Square<T>& incoming, Quad<T>& d_sigma) const {
    differentiate_square(
        radial, square, incoming, [&](int, int j) { return get(j, coeff_scale); },
        [&](int, int j, T grad, T slope) { d_sigma[j] += grad * slope; });
  }
};

// The widths of whole tiles of centres, in shared memory.
template <class T, int kTiles = 1>
struct WidthPanel {
  Widths<T> quads[kTiles * kSideQuads];

  __device__ __forceinline__ void fill(const Sigmas<T>& sigmas, int64_t first, int tiles = 1) {
#pragma unroll 2
    for (int center = threadIdx.x; center < tiles * kSide; center += kThreads) {
      quads[center / 4].set(center % 4, sigma_of(sigmas, first + center));
    }
  }

  __device__ __forceinline__ const Widths<T>& of_thread(int tile = 0) const {
    return quads[tile * kSideQuads + quad_across()];
  }
};

}  // namespace
}  // namespace shallow_ext::cuda
