// The points of an RbfBatch, and all that goes with each, as lines: one for each feature, output
// and so on, with a number for every point. A warp then reads its own points side by side, and four
// of the others at a time.
#pragma once

#include "common/rbf/directional.h"
#include "common/rbf/metrics.h"
#include "common/rbf/reductions.h"
#include "cuda/primitives/math.cuh"
#include "cuda/rbf/batch/batch.cuh"
#include "cuda/rbf/origin.cuh"

namespace shallow_ext::cuda {
namespace {

// Points of the other side that a thread takes at once.
template <class T>
constexpr int kRun = 64 / sizeof(T);

// Both sides start with their features, and then the outputs: the weights of a centre, or the
// gradient of a row. These follow.
enum RowLine { kMaximum, kInverseSum, kExpected, kRowLines };
enum CenterLine { kLogWeight, kSize, kUncapped, kInvSigma, kMatrix };
// With tangents, those of x follow a row's lines, and these take the place of a centre's matrix.
enum TangentLine { kPerSigma = kMatrix, kGrowth, kCenterTangent };

// Each line is padded to whole runs, by repeating its last point. The outputs have zeros there,
// since an infinite one would make a spare pair NaN.
template <class T>
struct Lines {
  T* data;
  int64_t points, lines;

  SHALLOW_INLINE int64_t pitch() const { return round_up(points, kRun<T>); }
  SHALLOW_INLINE T* at(int64_t item, int64_t point) const {
    return data + item * lines * pitch() + point;
  }
};

// What is known of the rows beside x. Each pass leaves out what it does not have.
template <class T>
struct RowExtras {
  const T *maxima, *sums, *out;
  Matrix<const T> grad_out;  // of the first item
  int64_t item_stride;
};

template <class T>
struct BatchLines {
  RbfBatch<T> batch;
  Nearby nearby;
  Tangents<T> tangents;
  Lines<T> rows, centers;
  T* coeff_scales;  // for each item, in a backward pass

  SHALLOW_INLINE int64_t extras() const { return batch.pairs.features + batch.outputs; }
  // Of each centre's A.
  SHALLOW_INLINE int64_t entries() const {
    return batch.pairs.metric == Metric::isotropic ? 0 : widths_per_center(batch.pairs);
  }
};

// Writes one point's place in each line, by a thread or by a warp.
template <class T, int kLanes>
struct PointWriter {
  T* first;
  int64_t pitch;
  bool is_spare;

  __device__ __forceinline__ static int lane() { return lane_index() % kLanes; }
  __device__ __forceinline__ void copy_outputs(int64_t line, const T* from, int64_t count,
                                               int64_t stride) const {
    for (int64_t n = lane(); n < count; n += kLanes)
      first[(line + n) * pitch] = is_spare ? 0 : from[n * stride];
  }
  __device__ __forceinline__ void copy(int64_t line, const T* from, int64_t count) const {
    for (int64_t n = lane(); n < count; n += kLanes) first[(line + n) * pitch] = from[n];
  }
  __device__ __forceinline__ void set(int64_t line, T value) const {
    if (lane() == 0) first[line * pitch] = value;
  }
};

template <int kLanes, class T>
__device__ __forceinline__ void write_row(const BatchLines<T>& job, RowExtras<T> given,
                                          int64_t item, int64_t place) {
  const RbfBatch<T>& batch = job.batch;
  const int64_t row = least(place, job.rows.points - 1), index = item * job.rows.points + row,
                features = batch.pairs.features;
  const PointWriter<T, kLanes> writer{job.rows.at(item, place), job.rows.pitch(), place > row};
  writer.copy(0, batch.pairs.x + index * features, features);
  const int64_t moved = job.tangents.count * features;
  writer.copy(job.extras() + kRowLines, job.tangents.x + index * moved, moved);
  if (given.maxima) {
    writer.set(job.extras() + kMaximum, given.maxima[index]);
    writer.set(job.extras() + kInverseSum, Softmax::inverse(given.sums[index]));
  }
  if (!given.grad_out.data) return;
  const T* grad = given.grad_out.at(row, 0) + item * given.item_stride;
  writer.copy_outputs(features, grad, batch.outputs, given.grad_out.column_stride);
  if (!batch.normalizes()) return;
  double expected = 0;
  for (int64_t n = writer.lane(); n < batch.columns(); n += kLanes) {
    expected +=
        grad[n * given.grad_out.column_stride] *
        (batch.reduction == Reduction::logsumexp ? -1 : given.out[index * batch.columns() + n]);
  }
  writer.set(job.extras() + kExpected, T(lane_sum<kLanes>(expected)));
}

template <int kLanes, class T>
__device__ __forceinline__ void write_center(const BatchLines<T>& job, int64_t item,
                                             int64_t place) {
  const RbfBatch<T>& batch = job.batch;
  const Pairs<T>& pairs = batch.pairs;
  const int64_t count = pairs.num_centers, center = least(place, count - 1),
                index = item * count + center;
  const PointWriter<T, kLanes> writer{job.centers.at(item, place), job.centers.pitch(),
                                      place > center};
  writer.copy(0, pairs.centers + index * pairs.features, pairs.features);
  if (batch.outputs)
    writer.copy_outputs(pairs.features, batch.weight + item * batch.outputs * count + center,
                        batch.outputs, count);
  writer.set(job.extras() + kLogWeight, batch.log_weights ? batch.log_weights[index] : 0);
  const T sigma = has_sigma(pairs) ? pairs.sigmas[index] : 1;
  const Tangents<T>& tangents = job.tangents;
  Width<T> width = width_of<Math<T>>(sigma, 1);
  if (tangents.count) {
    const auto varied = WidthTangent<T>::template of<Math<T>>(
        pairs.radial, sigma, tangents.sigmas ? tangents.sigmas[index] : 0);
    width = varied.width;
    writer.set(job.extras() + kPerSigma, varied.per_sigma);
    writer.set(job.extras() + kGrowth, varied.growth);
  }
  if (tangents.centers) {
    writer.copy(job.extras() + kCenterTangent, tangents.centers + index * pairs.features,
                pairs.features);
  }
  writer.set(job.extras() + kSize, width.size);
  writer.set(job.extras() + kUncapped, width.uncapped_inv_sigma);
  writer.set(job.extras() + kInvSigma, width.inv_sigma);
  writer.copy(job.extras() + kMatrix, pairs.sigmas + index * job.entries(), job.entries());
}

// kLanes threads for each point, after a block for each coefficient scale.
template <class T, int kLanes>
__global__ void __launch_bounds__(kThreads)
    batch_lines(BatchLines<T> job, RowExtras<T> given, int64_t scales) {
  const Pairs<T>& pairs = job.batch.pairs;
  if (job.nearby.is_idle()) return;
  if (blockIdx.x < scales) {
    const Sigmas<T> sigmas{has_sigma(pairs) ? pairs.radial : Radial::squared_distance,
                           pairs.sigmas + blockIdx.x * pairs.num_centers, pairs.num_centers};
    return find_coeff_scale(sigmas, block_shared<WarpLeasts<T>>().of,
                            job.coeff_scales + blockIdx.x);
  }
  const int64_t index = (thread_in_grid() - scales * kThreads) / kLanes,
                both = job.rows.pitch() + job.centers.pitch();
  const int64_t item = index / both, place = index % both;
  if (item >= job.batch.items) return;
  place < job.rows.pitch() ? write_row<kLanes>(job, given, item, place)
                           : write_center<kLanes>(job, item, place - job.rows.pitch());
}

template <class T>
struct ScratchLines : BatchLines<T> {
  Scratch<T> memory;

  ScratchLines(const Device& device, const RbfBatch<T>& batch, const Nearby& nearby,
               const RowExtras<T>& given, const Tangents<T>& tangents = {})
      : BatchLines<T>{batch, nearby, tangents} {
    const Pairs<T>& pairs = batch.pairs;
    const int64_t per_row = kRowLines + tangents.count * pairs.features,
                  per_center =
                      tangents.count ? kCenterTangent + pairs.features : kMatrix + this->entries();
    Lines<T>& rows = this->rows = {nullptr, pairs.rows, this->extras() + per_row};
    Lines<T>& centers = this->centers = {nullptr, pairs.num_centers, this->extras() + per_center};
    memory = device.scratch<T>(batch.items *
                               (rows.lines * rows.pitch() + centers.lines * centers.pitch() + 1));
    rows.data = memory.get();
    centers.data = rows.at(batch.items, 0);
    this->coeff_scales = centers.at(batch.items, 0);
    const int64_t scales = given.grad_out.data ? batch.items : 0;
    const int64_t points = batch.items * (rows.pitch() + centers.pitch());
    const bool is_wide = rows.lines > kWarp || centers.lines > kWarp ||
                         (scales && batch.normalizes() && batch.columns() > kWarp);
    launch<WarpLeasts<T>>(device, {scales + ceil_div(points, is_wide ? kWarps : kThreads)},
                          is_wide ? batch_lines<T, kWarp> : batch_lines<T, 1>, BatchLines<T>(*this),
                          given, scales);
  }
};

}  // namespace
}  // namespace shallow_ext::cuda
