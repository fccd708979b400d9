// The parts of the direct RBF kernels, which take differences directly, 64 rows × 64 centres at a
// time. The points come from shared memory, and the sums stay in registers.
#pragma once

#include "cuda/primitives/warp.cuh"
#include "cuda/rbf/direct/direct.cuh"
#include "cuda/rbf/radial_square.cuh"

// A loop over 1 to kDirectFeatures features, unrolled so that arrays indexed by it stay in
// registers.
#define SHALLOW_FEATURES(index, count)  \
  _Pragma("unroll") for (int index = 0; \
                         index < kDirectFeatures && (index == 0 || index < (count)); ++index)

namespace shallow_ext::cuda {
namespace {

// Tiles whose points are fetched together, and then taken with no barrier between them.
template <class T>
constexpr int kChunkTiles = 32 / sizeof(T);

// Points in shared memory, feature by feature. Weights and output gradients are points too, whose
// features are the outputs.
template <class T, int kTiles = 1>
struct Panel {
  Quad<T> feature[kDirectFeatures][kTiles * kSideQuads];

  // Points past the last are zeros. The block must then call await_copies.
  __device__ __forceinline__ void fill(const Matrix<const T>& points, int64_t first,
                                       int tiles = 1) {
#pragma unroll 1
    for (int point = threadIdx.x; point < tiles * kSide; point += kThreads) {
      const bool exists = first + point < points.rows;
      const T* source = points.at(first + point, 0);
#pragma unroll 1
      for (int f = 0; f < int(points.columns); ++f, source += points.column_stride) {
        T* place = &feature[f][point / 4][point % 4];
        exists ? ptx::copy_async(place, source) : void(*place = 0);
      }
    }
  }
};

// Four of a panel's points.
template <class T, int kTiles>
struct PanelQuad {
  const Panel<T, kTiles>& panel;
  int quad;

  __device__ __forceinline__ Quad<T> operator[](int f) const { return panel.feature[f][quad]; }
};

template <class T, int kTiles>
__device__ __forceinline__ PanelQuad<T, kTiles> row_quad(const Panel<T, kTiles>& panel, int tile) {
  return {panel, tile * kSideQuads + quad_down()};
}

template <class T, int kTiles>
__device__ __forceinline__ PanelQuad<T, kTiles> center_quad(const Panel<T, kTiles>& panel,
                                                            int tile = 0) {
  return {panel, tile * kSideQuads + quad_across()};
}

// This thread's square of Σ term(row's feature, centre's feature).
template <class T, class Rows, class Centers, class Term>
__device__ __forceinline__ Square<T> sum_over_features(const Rows& rows, const Centers& centers,
                                                       int features, const Term& term) {
  Square<T> sums;
  SHALLOW_FEATURES(f, features) {
    const Quad<T> row = rows[f], center = centers[f];
    SHALLOW_SQUARE(i, j) {
      sums[i][j] = f ? sums[i][j] + term(row[i], center[j]) : term(row[i], center[j]);
    }
  }
  return sums;
}

template <class T, class Rows, class Centers>
__device__ __forceinline__ Square<T> squared_distances(const Rows& x, const Centers& centers,
                                                       int features) {
  return sum_over_features<T>(x, centers, features, [](T a, T b) { return Isotropic::term(a, b); });
}

// Sums over the 16 threads that share four rows. Each ends up with one row, and with one feature
// in every four.
template <class T>
class RowTotals {
 public:
  static __device__ __forceinline__ int row() { return 4 * quad_down() + quad_across() / 4; }
  static __device__ __forceinline__ int feature(int half) { return 4 * half + quad_across() % 4; }

  __device__ __forceinline__ void set(int f, const Quad<T>& rows) {
    features_[f / 4][f % 4] = spread_sum<4>(rows);
  }
  __device__ __forceinline__ T total(int half) const { return spread_sum<1>(features_[half]); }

 private:
  Quad<T> features_[kDirectFeatures / 4] = {};
};

}  // namespace
}  // namespace shallow_ext::cuda
