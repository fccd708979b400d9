// Which panel finds the distances of a job, and their gradients. The limits are measured
// crossovers.
#pragma once

#include "cpu/rbf/panel.h"

namespace shallow_ext::cpu {
namespace {

enum class Method {
  direct,    // differences, a centre per lane
  tall,      // differences, a row per lane
  pairwise,  // differences, a feature per lane
  product,   // |x|² + |c|² - 2 x·c, with close pairs redone from differences
  // As pairwise, but the coefficients are kept, and threads then share the gradients by features.
  by_features,
};

// Whether the points are so few and so wide that copying them costs as much as their pairs do.
template <class T>
bool has_few_wide_points(const Pairs<T>& pairs) {
  const int64_t most = std::max(pairs.rows, pairs.num_centers);
  return most <= 256 && pairs.features >= std::max<int64_t>(4 * most, 256);
}

// Whether the product form would repay its centring and its checks, if few pairs were close.
template <class T>
bool product_form_pays(const Pairs<T>& pairs, PanelNeeds needs) {
  const int64_t fewest = std::min(pairs.rows, pairs.num_centers),
                count = pairs.rows * pairs.num_centers;
  if (pairs.features < 48 || has_few_wide_points(pairs)) return false;
  if (needs.point_gradients()) return fewest >= 24 && count >= 4096;
  return needs.distances && fewest >= 48 && count >= 16384;
}

// The quickest of the methods that are exact wherever the data lie.
template <class T>
Method exact_method(const Pairs<T>& pairs, PanelNeeds needs, const Partition& partition) {
  if (!needs.distances && !needs.point_gradients()) return Method::pairwise;  // it prepares nothing
  if (needs.point_gradients() && has_few_wide_points(pairs)) return Method::by_features;
  // A feature per lane costs a sum across lanes for each pair, and saves transposing the points.
  const int64_t fewest = std::min(pairs.rows, pairs.num_centers);
  const double vectors = double(pairs.features) / kLanes<T>;
  if (vectors >=
      0.8 + (needs.point_gradients() ? 0.1 * std::min<int64_t>(fewest, 64) : 0.3 * fewest)) {
    return Method::pairwise;
  }
  const bool spare_lanes = pairs.num_centers < 2 * kLanes<T> &&
                           5 * pairs.num_centers <= 4 * padded<T>(pairs.num_centers);
  const bool tall = partition.center_parts == 1 && partition.height() >= 4 * kLanes<T>;
  return spare_lanes && tall ? Method::tall : Method::direct;
}

}  // namespace
}  // namespace shallow_ext::cpu
