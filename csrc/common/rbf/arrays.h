// The arrays of a batch's job, listed so that code can slice, reorder or gather any job alike.
#pragma once

#include <type_traits>

#include "common/rbf/metrics.h"

namespace shallow_ext {
namespace {

enum class Role {
  factor,  // an input that other numbers are multiplied by, so its NaN survives a φ of 0
  input,
  output,
};

// `width` numbers for each row, or for each centre.
template <class T>
struct PointArray {
  T* data;
  int64_t width;
  Side side;
  Role role;
  bool transposed;  // it is width × points, as an output layer's weights are

  SHALLOW_INLINE T& at(int64_t point, int64_t column, int64_t points) const {
    return data[transposed ? column * points + point : point * width + column];
  }
};

template <class T>
SHALLOW_INLINE int64_t points_on(Side side, const Pairs<T>& pairs) {
  return side == Side::rows ? pairs.rows : pairs.num_centers;
}

// Each of these calls visit(pointer, width, side, role, transposed) for its arrays.
template <class T, class Visit>
void visit_arrays(RbfBatch<T>& batch, const Visit& visit) {
  Pairs<T>& pairs = batch.pairs;
  visit(pairs.x, pairs.features, Side::rows, Role::factor, false);
  visit(pairs.distances, pairs.num_centers, Side::rows, Role::input, false);
  visit(pairs.centers, pairs.features, Side::centers, Role::factor, false);
  visit(pairs.sigmas, widths_per_center(pairs), Side::centers, Role::factor, false);
  visit(batch.log_weights, 1, Side::centers, Role::input, false);
  visit(batch.weight, batch.outputs, Side::centers, Role::factor, true);
}

template <class Job, class Visit>
void visit_with_gradients(Job& job, const Visit& visit) {
  const auto& pairs = job.batch.pairs;
  visit_arrays(job.batch, visit);
  visit(job.grad_out, job.batch.columns(), Side::rows, Role::factor, false);
  visit(job.grads.x, pairs.features, Side::rows, Role::output, false);
  visit(job.grads.centers, pairs.features, Side::centers, Role::output, false);
  visit(job.grads.sigmas, widths_per_center(pairs), Side::centers, Role::output, false);
  visit(job.grad_weight, job.batch.outputs, Side::centers, Role::output, true);
}

template <class T, class Visit>
void visit_arrays(RbfBatchForward<T>& job, const Visit& visit) {
  visit_arrays(job.batch, visit);
  visit(job.out, job.batch.columns(), Side::rows, Role::output, false);
  visit(job.maxima, 1, Side::rows, Role::output, false);
  visit(job.sums, 1, Side::rows, Role::output, false);
}

template <class T, class Visit>
void visit_arrays(RbfBatchBackward<T>& job, const Visit& visit) {
  visit_with_gradients(job, visit);
  const Role of_out = job.batch.reduction == Reduction::softmax ? Role::factor : Role::input;
  visit(job.out, job.batch.columns(), Side::rows, of_out, false);
  visit(job.maxima, 1, Side::rows, Role::input, false);
  visit(job.sums, 1, Side::rows, Role::factor, false);
  visit(job.grad_log_weights, 1, Side::centers, Role::output, false);
}

template <class T, class Visit>
void visit_arrays(RbfLinearDirectional<T>& job, const Visit& visit) {
  const int64_t features = job.batch.pairs.features;
  visit_with_gradients(job, visit);
  visit(job.tangents.x, job.tangents.count * features, Side::rows, Role::factor, false);
  visit(job.tangents.centers, features, Side::centers, Role::factor, false);
  visit(job.tangents.sigmas, 1, Side::centers, Role::factor, false);
  visit(job.derivative, job.batch.outputs, Side::rows, Role::output, false);
}

// Those of a job that are not null.
template <class T>
struct PointArrays {
  static constexpr int kMost = 15;
  PointArray<T> of[kMost];
  int count = 0;

  template <template <class> class Job>
  explicit PointArrays(Job<T> job) {
    visit_arrays(job, [&](const T* data, auto... layout) {
      if (data) of[count++] = {const_cast<T*>(data), layout...};
    });
  }

  SHALLOW_INLINE const PointArray<T>* begin() const { return of; }
  SHALLOW_INLINE const PointArray<T>* end() const { return of + count; }

  // The same job on these arrays, which may have moved.
  template <class Job>
  Job given_to(Job job) const {
    int next = 0;
    visit_arrays(job, [&](auto*& data, auto...) {
      if (data) data = of[next++].data;
    });
    return job;
  }
};

// One item, as a batch of its own.
template <template <class> class Job, class T>
Job<T> item_of(Job<T> job, int64_t item) {
  [[maybe_unused]] const Job<T> all = job;
  visit_arrays(job, [&](auto*& data, int64_t width, Side side, auto...) {
    if (data) data += item * width * points_on(side, job.batch.pairs);
  });
  if constexpr (std::is_same_v<Job<T>, RbfBatchBackward<T>>) {
    job.grad_out = all.grad_out + item * all.item_stride;
  }
  job.batch.items = 1;
  return job;
}

}  // namespace
}  // namespace shallow_ext
