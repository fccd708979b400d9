// The operators for any metric and reduction, over a batch of items. Python lines up their shapes.
#pragma once

#include "common/rbf/metrics.h"
#include "ops/rbf.h"

namespace shallow_ext {

inline Reduction reduction_named(StringHandle name) {
  const std::string reduction = take_string(name);
  if (reduction == "sum") return Reduction::sum;
  if (reduction == "softmax") return Reduction::softmax;
  if (reduction == "logsumexp") return Reduction::logsumexp;
  refuse("reduction is '" + reduction + "', but must be sum, softmax or logsumexp");
}

// Checked, and contiguous.
struct BatchedPairTensors {
  const Placement placement;
  const Radial radial;
  const Reduction reduction;
  Tensor x, centers, scales;
  OptionalTensor log_weights, weight, distances;
  Metric metric;
  int64_t items, rows, num_centers, features;

  BatchedPairTensors(const Tensor& x, const Tensor& centers, const Tensor& scales,
                     const OptionalTensor& log_weights, const OptionalTensor& weight,
                     const OptionalTensor& distances, StringHandle kernel, Reduction reduction)
      : placement(x),
        radial(radial_named(kernel)),
        reduction(reduction),
        x(packed(x)),
        centers(packed(centers)),
        scales(packed(scales)),
        log_weights(packed(log_weights)),
        weight(packed(weight)),
        distances(packed(distances)) {
    require_float32_or_64("x", placement);
    if (x.dim() != 3 || centers.dim() != 3 || x.size(2) == 0 || (weight && weight->dim() != 3)) {
      refuse("x, centers and weight must have three axes, and there must be a feature");
    }
    items = x.size(0), rows = x.size(1), features = x.size(2), num_centers = centers.size(1);
    placement.require("centers", centers, "x", {items, num_centers, features});
    Shape shape{items, num_centers, features, features};
    shape.resize(std::clamp<int64_t>(scales.dim(), 2, 4));
    placement.require("scales", scales, "x", shape);
    metric = shape.size() == 2   ? Metric::isotropic
             : shape.size() == 3 ? Metric::diagonal
                                 : Metric::triangular;
    if (metric == Metric::triangular && features > Triangular::kMostTerms) {
      refuse("triangular scales take at most " + std::to_string(Triangular::kMostTerms) +
             " features");
    }
    if (log_weights) placement.require("log_weights", *log_weights, "x", {items, num_centers});
    if (weight) placement.require("weight", *weight, "x", {items, weight->size(1), num_centers});
    if (distances) placement.require("distances", *distances, "x", {items, rows, num_centers});
    if (normalizes() ? !decays(radial) || (weight && reduction == Reduction::logsumexp)
                     : log_weights.has_value()) {
      refuse("the reduction must go with the kernel, log_weights and weight");
    }
  }

  bool normalizes() const { return reduction != Reduction::sum; }
  Shape per_row() const { return {items, normalizes() ? rows : 0}; }
  Shape result() const {
    return {items, rows,
            weight                              ? weight->size(1)
            : reduction == Reduction::logsumexp ? 1
                                                : num_centers};
  }
  bool has_terms() const { return num_centers && count_of(result()); }

  template <class T>
  RbfBatch<T> batch() const {
    const Pairs<T> pairs{rows,
                         num_centers,
                         features,
                         readable<T>(x),
                         readable<T>(centers),
                         readable<T>(scales),
                         readable<T>(distances),
                         radial,
                         metric,
                         wanted_skipping()};
    return {items,
            pairs,
            reduction,
            readable<T>(log_weights),
            weight ? weight->size(1) : 0,
            readable<T>(weight)};
  }
};

// One for each input, of which `wanted` has a bit each.
struct FiveGradients {
  std::vector<Tensor> of;

  FiveGradients(const BatchedPairTensors& in, int64_t wanted, const OptionalTensor (&inputs)[5]) {
    for (const OptionalTensor& input : inputs) {
      const bool is_wanted = input && (wanted >> of.size() & 1);
      of.push_back(
          gradient(in.placement, is_wanted, input ? shape_of(*input) : Shape{}, in.has_terms()));
    }
  }

  auto tuple() const { return std::tuple(of[0], of[1], of[2], of[3], of[4]); }
};

template <class Backend>
struct RbfBatchOps {
  static std::tuple<Tensor, Tensor, Tensor> forward(Tensor x, Tensor centers, Tensor scales,
                                                    OptionalTensor log_weights,
                                                    OptionalTensor weight, OptionalTensor distances,
                                                    StringHandle kernel, StringHandle reduction) {
    const BatchedPairTensors in(x, centers, scales, log_weights, weight, distances, kernel,
                                reduction_named(reduction));
    const Tensor out = in.placement.empty(in.result());
    Tensor maxima = in.placement.empty(in.per_row()), sums = in.placement.empty(in.per_row());
    if (!in.has_terms()) {
      const double none = in.reduction == Reduction::logsumexp ? -kInfinity<double> : 0;
      return {torch::stable::fill_(out, none), torch::stable::zero_(maxima),
              torch::stable::zero_(sums)};
    }
    with_scalar(in.placement.type, [&](auto zero) {
      using T = decltype(zero);
      Backend(x).run(RbfBatchForward<T>{in.batch<T>(), writable<T>(out), writable<T>(maxima),
                                        writable<T>(sums)});
    });
    return {out, maxima, sums};
  }

  static std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> backward(
      Tensor grad, OptionalTensor out, Tensor maxima, Tensor sums, Tensor x, Tensor centers,
      Tensor scales, OptionalTensor log_weights, OptionalTensor weight, OptionalTensor distances,
      StringHandle kernel, StringHandle reduction, int64_t wanted) {
    const BatchedPairTensors in(x, centers, scales, log_weights, weight, distances, kernel,
                                reduction_named(reduction));
    in.placement.require("grad", grad, "x", in.result());
    if (out.has_value() != in.normalizes()) refuse("out must be given unless the reduction is sum");
    if (out) in.placement.require("out", *out, "x", in.result());
    in.placement.require("maxima", maxima, "x", in.per_row());
    in.placement.require("sums", sums, "x", in.per_row());
    out = packed(out), maxima = packed(maxima), sums = packed(sums);
    if (weight || in.reduction == Reduction::logsumexp) grad = packed(grad);  // to skip far pairs
    const FiveGradients grads(in, wanted, {x, centers, scales, log_weights, weight});
    if (!in.has_terms()) return grads.tuple();
    with_scalar(in.placement.type, [&](auto zero) {
      using T = decltype(zero);
      const auto at = [&](int index) { return writable<T>(grads.of[index]); };
      Backend(x).run(RbfBatchBackward<T>{in.batch<T>(),
                                         readable<T>(out),
                                         readable<T>(maxima),
                                         readable<T>(sums),
                                         readable<T>(grad),
                                         grad.stride(0),
                                         grad.stride(1),
                                         grad.stride(2),
                                         {at(0), at(1), at(2)},
                                         at(3),
                                         at(4)});
    });
    return grads.tuple();
  }

  static std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> directional(
      Tensor grad, Tensor x, Tensor centers, Tensor sigmas, Tensor weight, Tensor tangents_x,
      OptionalTensor tangent_centers, OptionalTensor tangent_sigmas, StringHandle kernel,
      int64_t wanted) {
    const BatchedPairTensors in(x, centers, sigmas, std::nullopt, weight, std::nullopt, kernel,
                                Reduction::sum);
    const auto checked = [&](const char* name, const OptionalTensor& tensor, const Shape& shape) {
      if (tensor) in.placement.require(name, *tensor, "x", shape);
      return packed(tensor);
    };
    const int64_t count =
        tangents_x.dim() == 4 ? std::clamp<int64_t>(tangents_x.size(2), 1, kMostTangents) : 1;
    in.placement.require("sigmas", sigmas, "x", {in.items, in.num_centers});
    grad = *checked("grad", grad, in.result());
    tangents_x = *checked("tangents_x", tangents_x, {in.items, in.rows, count, in.features});
    tangent_centers = checked("tangent_centers", tangent_centers, shape_of(centers));
    tangent_sigmas = checked("tangent_sigmas", tangent_sigmas, shape_of(sigmas));
    const FiveGradients grads(in, wanted, {x, centers, sigmas, weight, grad});
    if (!in.has_terms()) return grads.tuple();
    with_scalar(in.placement.type, [&](auto zero) {
      using T = decltype(zero);
      const auto at = [&](int index) { return writable<T>(grads.of[index]); };
      const Tangents<T> tangents{int(count), readable<T>(tangents_x), readable<T>(tangent_centers),
                                 readable<T>(tangent_sigmas)};
      Backend(x).run(RbfLinearDirectional<T>{
          in.batch<T>(), tangents, readable<T>(grad), {at(0), at(1), at(2)}, at(3), at(4)});
    });
    return grads.tuple();
  }
};

}  // namespace shallow_ext
