// Moves x and the centres to a common origin, which keeps their norms small beside their distances.
#include "cuda/rbf/gemm/slab.cuh"
#include "cuda/rbf/origin.cuh"

namespace shallow_ext::cuda {
namespace {

// A thread for each feature, and a last block for the coefficient scale.
template <class T>
__global__ void __launch_bounds__(kThreads) find_origin(Pairs<T> pairs, T* origin, T* coeff_scale) {
  if (blockIdx.x + 1 == gridDim.x) {
    return find_coeff_scale(sigmas_of(pairs), block_shared<WarpLeasts<T>>().of, coeff_scale);
  }
  const int64_t feature = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (feature < pairs.features) origin[feature] = origin_at(centers_of(pairs), feature);
}

// A warp for each point.
template <class T>
__global__ void __launch_bounds__(kThreads)
    centre_points(Pairs<T> pairs, const T* origin, Matrix<T> centred, T* norms) {
  const int64_t point = warp_in_grid();
  if (point >= centred.rows) return;
  const T* given =
      point < pairs.rows ? x_of(pairs).at(point, 0) : centers_of(pairs).at(point - pairs.rows, 0);
  const T norm = warp_distance(given, origin, pairs.features, [&](int64_t f, const Quad<T>& quad) {
    centred.store(point, f, quad);
  });
  if (lane_index() == 0) norms[point] = norm;
}

}  // namespace

template <class T>
CentredPairs<T>::CentredPairs(const Device& device, const Pairs<T>& pairs)
    : pairs_(pairs),
      centred_(device, pairs.rows + pairs.num_centers + 1, pairs.features),
      norms_(device.scratch<T>(pairs.rows + pairs.num_centers + 1)) {
  const int64_t points = pairs.rows + pairs.num_centers;
  T* const origin = centred_.matrix.at(points, 0);
  launch<WarpLeasts<T>>(device, {ceil_div(pairs.features, kThreads) + 1}, find_origin<T>, pairs,
                        origin, norms_.get() + points);
  launch(device, {ceil_div(points, kWarps)}, centre_points<T>, pairs, origin,
         centred_.matrix.rows_in({0, points}), norms_.get());
}

template <class T>
Slab<T> CentredPairs<T>::slab(Range rows, Range centers) const {
  const auto points = [&](const Matrix<const T>& given, Range range, int64_t offset) {
    return Points<T>{given.rows_in(range),
                     centred_.matrix.rows_in({offset + range.begin, range.count}).readonly(),
                     norms_.get() + offset + range.begin};
  };
  return {points(x_of(pairs_), rows, 0),
          points(centers_of(pairs_), centers, pairs_.rows),
          {pairs_.radial, pairs_.sigmas ? pairs_.sigmas + centers.begin : nullptr, centers.count},
          row_major(pairs_.distances, pairs_.rows, pairs_.num_centers)
              .rows_in(rows)
              .columns_in(centers),
          norms_.get() + pairs_.rows + pairs_.num_centers};
}

template class CentredPairs<float>;
template class CentredPairs<double>;

}  // namespace shallow_ext::cuda
