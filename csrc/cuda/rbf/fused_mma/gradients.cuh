// From the coefficients of a panel of pairs to the gradient in a warp's own points.
#pragma once

#include "cuda/rbf/fused_mma/pass.cuh"

namespace shallow_ext::cuda {
namespace {

// Σ grad_coeff (own - other) = own Σ grad_coeff - Σ grad_coeff other, on centred points. Close
// pairs are left out of that, and added from their differences.
template <int kFeatures>
class GradientSums {
 public:
  __device__ __forceinline__ void add(const Pass<kFeatures>& pass, int64_t first,
                                      const OtherPanel<kFeatures>& panel, Square<float> grad_coeffs,
                                      unsigned close) {
    if (__ballot_sync(kAllLanes, close)) {
      add_close(pass, first, panel, grad_coeffs, close);
      SHALLOW_SQUARE(r, k) grad_coeffs[r][k] = close >> (4 * r + k) & 1 ? 0 : grad_coeffs[r][k];
    }
    Split<4> splits[2];
    float up[2];
    SHALLOW_UNROLLED(i, 2) {
      coeffs_[i] += grad_coeffs[2 * i].sum() + grad_coeffs[2 * i + 1].sum();
      float largest = 0;
      SHALLOW_UNROLLED(h, 2) SHALLOW_FOUR(k) {
        grad_coeffs[2 * i + h][k] *= panel.notes(h).scales[k];
        largest = fmaxf(largest, fabsf(grad_coeffs[2 * i + h][k]));
      }
      const HalfScale scale(lane_most<4>(largest));
      up[i] = scale.up;
      SHALLOW_UNROLLED(h, 2) {
        const Quad<float> scaled = grad_coeffs[2 * i + h].times(scale.down);
        splits[h].set_f16(i, scaled[0], scaled[1]);
        splits[h].set_f16(2 + i, scaled[2], scaled[3]);
      }
    }
    const int lane = lane_index();
    SHALLOW_UNROLLED(n, kFeatures / 8) {
      Split<2> others[2];
      SHALLOW_UNROLLED(h, 2) {
        others[h] = load_split<true>(panel.points.rows[16 * h + lane % 16] +
                                     lane / 16 * (kFeatures / 8) + n);
      }
      // The small products first, since tensor cores round toward zero.
      float product[4] = {};
      SHALLOW_UNROLLED(h, 2) {
        ptx::multiply_f16(product, splits[h].low, others[h].high);
        ptx::multiply_f16(product, splits[h].high, others[h].low);
      }
      SHALLOW_UNROLLED(h, 2) ptx::multiply_f16(product, splits[h].high, others[h].high);
      SHALLOW_FOUR(e) others_[n][e] += product[e] * up[e / 2];
    }
  }

  __device__ __forceinline__ void drain(const OwnPoints<kFeatures>& own, const Sink<float>& sink,
                                        int64_t part, float unscale, Write again) {
    SHALLOW_UNROLLED(i, 2) {
      const float grad_coeffs = lane_sum<4>(coeffs_[i]);
      SHALLOW_UNROLLED(n, kFeatures / 8) SHALLOW_UNROLLED(e, 2) {
        float& sum = others_[n][2 * i + e];
        sum = (own.centred(i, n, e) * grad_coeffs - sum) * unscale;
      }
      coeffs_[i] = 0;
    }
    drain_products(others_, sink, part, own.first, again);
  }

 private:
  __device__ __forceinline__ void add_close(const Pass<kFeatures>& pass, int64_t first,
                                            const OtherPanel<kFeatures>& panel,
                                            const Square<float>& grad_coeffs, unsigned close) {
    for_marked(close, [&](int bit, int i, int other, int owner) {
      float grad_coeff = 0;
      SHALLOW_SQUARE(r, k) grad_coeff = bit == 4 * r + k ? grad_coeffs[r][k] : grad_coeff;
      grad_coeff = __shfl_sync(kAllLanes, grad_coeff, 4 * lane_row() + owner);
      if (bit < 0) return;
      const float* a = pass.own.given.at(first + i, 0) + 2 * lane_column();
      const float* b = pass.others.given.at(panel.first + other, 0) + 2 * lane_column();
      const int count = int(pass.own.given.columns) - 2 * lane_column();
      SHALLOW_UNROLLED(n, kFeatures / 8) SHALLOW_UNROLLED(e, 2) {
        const float difference = 8 * n + e < count ? b[8 * n + e] - a[8 * n + e] : 0;
        if (i == 0) others_[n][e] += grad_coeff * difference;
        if (i == 1) others_[n][2 + e] += grad_coeff * difference;
      }
    });
  }

  float coeffs_[2] = {}, others_[kFeatures / 8][4] = {};
};

// A lane's Square of a rows × centres matrix, for the panel whose points start at `first_other`.
template <Own side, class Element>
__device__ __forceinline__ auto load_pairs(const Matrix<Element>& stored, int64_t own,
                                           int64_t first_other) {
  using T = typename Matrix<Element>::T;
  const auto matrix = side == Own::rows ? stored : stored.transposed();
  const int64_t other = first_other + 4 * lane_column();
  const T* corner = matrix.at(own, other);
  Square<T> square;
  if (first_other + kPanelPoints > matrix.columns || own + 2 > matrix.rows) {
    SHALLOW_FOUR(r) square[r] = matrix.load(own + r / 2, other + r % 2 * 16);
  } else if (side == Own::rows && stored.is_packed()) {
    SHALLOW_FOUR(r) {
      square[r] =
          *reinterpret_cast<const Quad<T>*>(corner + r / 2 * matrix.row_stride + r % 2 * 16);
    }
  } else {
    SHALLOW_SQUARE(r, k) {
      square[r][k] = corner[r / 2 * matrix.row_stride + (r % 2 * 16 + k) * matrix.column_stride];
    }
  }
  return square;
}

}  // namespace
}  // namespace shallow_ext::cuda
