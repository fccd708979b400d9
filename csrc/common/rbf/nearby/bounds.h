// Which pairs can matter. A pair is left out only if the kernels would find exactly 0 for it, and
// for all its derivatives. So skipping changes the order of a sum, and none of its terms.
#pragma once

#include <cmath>

#include "common/rbf/arrays.h"
#include "common/rbf/radial.h"

namespace shallow_ext {
namespace {

constexpr int kNearFeatures = 4;

// Whether the job could skip any pairs. `is_large` is the device's word that it would repay trying.
template <class T>
bool may_skip(const RbfBatch<T>& batch, bool is_large) {
  const Pairs<T>& pairs = batch.pairs;
  return pairs.features <= kNearFeatures && has_tail<Tail::vanishes>(pairs.radial) &&
         !pairs.distances && !batch.keeps_pairs() &&
         (pairs.skipping == Skipping::always ||
          (pairs.skipping == Skipping::automatic && is_large));
}

// The arithmetic that `log_point` needs, for one number on either device.
template <class Scalar>
struct ScalarMath {
  using T = Scalar;
  using V = Scalar;
  static SHALLOW_INLINE V splat(T value) { return value; }
  static SHALLOW_INLINE V add(V a, V b) { return a + b; }
  static SHALLOW_INLINE V log(V value) { return std::log(value); }
  static SHALLOW_INLINE V sqrt(V value) { return std::sqrt(value); }
  static SHALLOW_INLINE V reciprocal(V value) { return 1 / value; }
};

// These two give `a` if `b` is NaN.
template <class T>
SHALLOW_INLINE T greater(T a, T b) {
  return b > a ? b : a;
}
template <class T>
SHALLOW_INLINE T lesser(T a, T b) {
  return b < a ? b : a;
}

// What is known of some rows, or of some centres. With d = x - c, each of the centres has
// Σ (least_scale d)² <= u² <= Σ (most_scale d)².
template <class T>
struct Bounds {
  T low[kNearFeatures], high[kNearFeatures];  // a box around the points
  T least_scale[kNearFeatures], most_scale[kNearFeatures];
  // The most that the points add to log φ in a term's exponent: a centre its log weight, and a row
  // minus its maximum.
  T level;

  SHALLOW_INLINE void merge(const Bounds& other) {
    for (int f = 0; f < kNearFeatures; ++f) {
      low[f] = lesser(low[f], other.low[f]), high[f] = greater(high[f], other.high[f]);
      least_scale[f] = lesser(least_scale[f], other.least_scale[f]);
      most_scale[f] = greater(most_scale[f], other.most_scale[f]);
    }
    level = greater(level, other.level);
  }

  // Of a point that must meet all the others, since 0 times one of its numbers may be NaN.
  static SHALLOW_INLINE Bounds everywhere() {
    Bounds bounds{};
    for (int f = 0; f < kNearFeatures; ++f) {
      bounds.low[f] = -kInfinity<T>, bounds.high[f] = bounds.most_scale[f] = kInfinity<T>;
    }
    bounds.level = kInfinity<T>;
    return bounds;
  }
};

template <class T>
SHALLOW_INLINE T log_radial(Radial radial, T u2) {
  T value = 0;
  with_radial(radial, [&](auto function) {
    if constexpr (decltype(function)::kTail == Tail::vanishes) {
      value = function.template log_point<ScalarMath<T>>(u2, Width<T>{1, 1, 1, 1}).value;
    }
  });
  return value;
}

// Covers the rounding of u², also under an ill-conditioned triangle.
constexpr double kDistanceSlack = 0.01;

template <class T>
SHALLOW_INLINE bool may_matter(Radial radial, const Bounds<T>& rows, const Bounds<T>& centers) {
  constexpr T kUnderflow = T(sizeof(T) == 4 ? -88.1 : -745.2);  // where exp gives 0
  T u2 = 0;
  for (int f = 0; f < kNearFeatures; ++f) {
    const T gap = greater(rows.low[f] - centers.high[f], centers.low[f] - rows.high[f]);
    const T scaled = greater(T(0), gap) * centers.least_scale[f];
    u2 += scaled * scaled;
  }
  // In halves, which cannot overflow, and each raised by more than the kernels' rounding.
  const auto half = [](T level) { return level * T(level > 0 ? 0.500001 : 0.499999); };
  const T exponent =
      half(log_radial(radial, u2 * T(1 - kDistanceSlack))) + half(centers.level) + half(rows.level);
  return !(exponent < kUnderflow / 2);
}

// Each row's maximum is at least this, from the best of these centres. It may be NaN.
template <class T>
SHALLOW_INLINE T assured_maximum(Radial radial, const Bounds<T>& rows, const Bounds<T>& centers) {
  T u2 = 0;
  for (int f = 0; f < kNearFeatures; ++f) {
    const T span = greater(rows.high[f] - centers.low[f], centers.high[f] - rows.low[f]);
    const T scaled = span * centers.most_scale[f];
    u2 += scaled * scaled;
  }
  return log_radial(radial, u2 * T(1 + kDistanceSlack)) + centers.level;
}

// One item's points, as the search sees them.
template <class T>
struct Scene {
  RbfBatch<T> batch;
  PointArrays<T> arrays;
  const T* maxima = nullptr;  // known in a softmax's backward pass

  template <template <class> class Job>
  explicit Scene(const Job<T>& job) : batch(job.batch), arrays(job) {
    if constexpr (std::is_same_v<Job<T>, RbfBatchBackward<T>>) maxima = job.maxima;
  }

  // If so, rows have a level of -inf until the centres have given them one.
  SHALLOW_INLINE bool seeks_maxima() const { return batch.normalizes() && !maxima; }

  SHALLOW_INLINE int64_t count(Side side) const { return points_on(side, batch.pairs); }
  SHALLOW_INLINE const T* position(Side side, int64_t point) const {
    return (side == Side::rows ? batch.pairs.x : batch.pairs.centers) +
           point * batch.pairs.features;
  }

  SHALLOW_INLINE Bounds<T> bounds(Side side, int64_t point) const {
    Bounds<T> bounds{};
    for (int f = 0; f < kNearFeatures; ++f) {
      if (f < batch.pairs.features) bounds.low[f] = bounds.high[f] = position(side, point)[f];
    }
    if (side == Side::rows) {
      bounds.level = seeks_maxima() ? -kInfinity<T> : maxima ? -maxima[point] : 0;
    } else {
      bounds.level = batch.log_weights ? batch.log_weights[point] : 0;
      find_scales(point, bounds);
    }
    return bounds.level < kInfinity<T> && is_tame(side, point) ? bounds : Bounds<T>::everywhere();
  }

  // Of point(0) to point(count - 1).
  template <class Point>
  SHALLOW_INLINE Bounds<T> bounds(Side side, int64_t count, const Point& point) const {
    Bounds<T> all;
    for (int64_t n = 0; n < count; ++n) {
      const Bounds<T> one = bounds(side, point(n));
      n ? all.merge(one) : void(all = one);
    }
    return all;
  }

 private:
  // Whether its factors, and a product of two, are finite.
  SHALLOW_INLINE bool is_tame(Side side, int64_t point) const {
    bool tame = true;
    for (const PointArray<T>& array : arrays) {
      if (array.side != side || array.role != Role::factor) continue;
      for (int64_t column = 0; column < array.width; ++column) {
        tame &= std::abs(array.at(point, column, count(side))) <= T(sizeof(T) == 4 ? 1e18 : 1e150);
      }
    }
    return tame;
  }

  SHALLOW_INLINE void find_scales(int64_t center, Bounds<T>& bounds) const {
    const Pairs<T>& pairs = batch.pairs;
    const T* given = pairs.sigmas + center * widths_per_center(pairs);
    if (pairs.metric == Metric::triangular) return find_triangles_scales(given, bounds);
    for (int f = 0; f < kNearFeatures; ++f) {
      if (f >= pairs.features) continue;
      const T scale = std::abs(pairs.metric == Metric::isotropic ? 1 / given[0] : given[f]);
      bounds.most_scale[f] = scale;
      bounds.least_scale[f] = lesser(scale, 1 / radials::kNarrowest<T>);
    }
  }

  // The ellipsoid's covariance is S Sᵀ, with S the inverse of A. The bounds are Gershgorin's, on
  // the correlations of that and of AᵀA.
  SHALLOW_INLINE void find_triangles_scales(const T* given, Bounds<T>& bounds) const {
    const int features = int(batch.pairs.features);
    double columns[kNearFeatures][kNearFeatures] = {}, inverse[kNearFeatures][kNearFeatures] = {};
    for (int f = 0; f < features; ++f) {
      for (int g = 0; g <= f; ++g) {
        columns[g][f] = given[Triangular::place(f, g, features)];
        double rest = f == g;
        for (int h = g; h < f; ++h)
          rest -= given[Triangular::place(f, h, features)] * inverse[h][g];
        inverse[f][g] = rest / given[Triangular::place(f, f, features)];
      }
    }
    double extents[kNearFeatures], sharpness[kNearFeatures];
    stretched_norms(inverse, features, extents);
    stretched_norms(columns, features, sharpness);
    for (int f = 0; f < features; ++f) {
      bounds.least_scale[f] = T(lesser(greater(0.0, 1 / extents[f]), 1.0 / radials::kNarrowest<T>));
      bounds.most_scale[f] = T(lesser(kInfinity<double>, sharpness[f]));
    }
  }

  // Each vector's norm, times the root of the sum of its |cosines| with them all.
  static SHALLOW_INLINE void stretched_norms(const double (*vectors)[kNearFeatures], int count,
                                             double* out) {
    const auto dot = [&](int a, int b) {
      double sum = 0;
      for (int f = 0; f < count; ++f) sum += vectors[a][f] * vectors[b][f];
      return sum;
    };
    double norms[kNearFeatures];
    for (int a = 0; a < count; ++a) norms[a] = std::sqrt(dot(a, a));
    for (int a = 0; a < count; ++a) {
      double cosines = 0;
      for (int b = 0; b < count; ++b) cosines += std::abs(dot(a, b)) / (norms[a] * norms[b]);
      out[a] = norms[a] * std::sqrt(cosines);
    }
  }
};

}  // namespace
}  // namespace shallow_ext
