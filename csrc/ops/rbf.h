// The RBF operators, from tensors to kernel arguments, for either device's `Backend` (register.h).
#pragma once

#include <cstdlib>
#include <tuple>

#include "common/rbf/radial.h"
#include "ops/tensors.h"

namespace shallow_ext {

inline Radial radial_named(StringHandle name) {
  const std::string kernel = take_string(name);
#define SHALLOW_MATCH(name) \
  if (kernel == #name) return Radial::name;
  SHALLOW_RADIALS(SHALLOW_MATCH)
#undef SHALLOW_MATCH
#define SHALLOW_LIST(name) #name ", "
  refuse("kernel is '" + kernel +
         "', but must be one of " SHALLOW_RADIAL_FUNCTIONS(SHALLOW_LIST) "or a callable");
#undef SHALLOW_LIST
}

// SHALLOW_EXT_SKIP is read in each call, so that one process can time both ways.
inline Skipping wanted_skipping() {
  const char* given = std::getenv("SHALLOW_EXT_SKIP");
  const std::string wish = given && *given ? given : "auto";
  if (wish == "auto") return Skipping::automatic;
  if (wish == "0" || wish == "1") return wish == "0" ? Skipping::never : Skipping::always;
  refuse("SHALLOW_EXT_SKIP is '" + wish + "', but must be 0 (never), 1 (always) or auto");
}

inline Storage storage_of(ScalarType type) {
  return type == ScalarType::Half       ? Storage::float16
         : type == ScalarType::BFloat16 ? Storage::bfloat16
                                        : Storage::native;
}

// Whether one stride steps through all the axes but the last.
inline bool leading_axes_merge(const Tensor& tensor) {
  std::optional<int64_t> expected;
  for (int64_t axis = tensor.dim() - 2; axis >= 0; --axis) {
    if (tensor.size(axis) == 1) continue;
    if (expected && tensor.stride(axis) != *expected) return false;
    expected = tensor.stride(axis) * tensor.size(axis);
  }
  return true;
}

// The checked inputs that every RBF operator has.
class PairTensors {
 public:
  // Makes a contiguous copy in another dtype.
  using Convert = Tensor (*)(const Tensor&, const Placement& from, const Placement& to);

  const Tensor &x, &centers;        // as given
  const Placement given, computed;  // kernels compute the 16-bit types in float32
  Shape leading;
  int64_t rows, num_centers, features;

  PairTensors(Convert convert, const Tensor& x, const Tensor& centers, const OptionalTensor& sigmas,
              Radial radial, const OptionalTensor& distances = std::nullopt)
      : x(x),
        centers(centers),
        given(x),
        computed(given.as(given.type == ScalarType::Double ? given.type : ScalarType::Float)),
        convert_(convert),
        radial_(radial) {
    if (given.type != computed.type && storage() == Storage::native) {
      refuse("x has dtype " + describe(given.type) +
             ", but must be float16, bfloat16, float32 or float64");
    }
    given.require("centers", centers, "x");
    require_matrix("centers", centers, "(centres, features)");
    num_centers = centers.size(0);
    features = centers.size(1);
    if (features == 0) refuse("centers has no features, but needs at least one");
    leading = leading_shape("x", x, features, "features, as centers does");
    rows = count_of(leading);
    if (sigmas) sigmas_ = input("sigmas", *sigmas, {num_centers});
    if (distances) computed.require("distances", *distances, "x", extended(leading, num_centers));
    distances_ = packed(distances);
  }

  Storage storage() const { return storage_of(given.type); }

  bool empty() const { return rows == 0 || num_centers == 0; }

  Tensor input(const char* name, const Tensor& tensor, const Shape& shape) const {
    given.require(name, tensor, "x", shape);
    return widened(tensor);
  }

  // An input with a number for each pair, as a matrix. It keeps its strides if it can.
  Tensor per_pair(const char* name, const Tensor& tensor) const {
    given.require(name, tensor, "x", extended(leading, num_centers));
    if (tensor.dim() == 2) return tensor;
    return torch::stable::view(leading_axes_merge(tensor) ? tensor : packed(tensor),
                               {rows, num_centers});
  }

  // Contiguous, and in the type that kernels compute in.
  Tensor widened(const Tensor& tensor) const {
    return given.type == computed.type ? packed(tensor) : convert_(tensor, given, computed);
  }

  Tensor narrowed(const Tensor& tensor) const {
    return given.type == computed.type ? tensor : convert_(tensor, computed, given);
  }

  // `RbfBridge::run` supplies the points.
  template <class T>
  Pairs<T> pairs() const {
    return {rows,
            num_centers,
            features,
            nullptr,
            nullptr,
            readable<T>(sigmas_),
            readable<T>(distances_),
            radial_};
  }

 private:
  Convert convert_;
  Radial radial_;
  OptionalTensor sigmas_, distances_;
};

// A sum over no terms is zero, and no kernel runs to write it.
inline Tensor gradient(const Placement& placement, bool wanted, const Shape& shape,
                       bool has_terms) {
  Tensor tensor = placement.empty(wanted ? shape : Shape{0});
  return has_terms ? tensor : torch::stable::zero_(tensor);
}

// Which gradients a backward operator is asked for, from the bits of its `wanted`.
struct Wanted {
  bool x, centers, sigmas, fourth;

  Wanted(int64_t bits) : x(bits & 1), centers(bits & 2), sigmas(bits & 4), fourth(bits & 8) {}
  bool any() const { return x || centers || sigmas || fourth; }
};

struct GradientTensors {
  Tensor x, centers, sigmas;
  const bool halves;  // whether the first two have a 16-bit type

  GradientTensors(const PairTensors& in, const Placement& points, Wanted wanted, bool has_terms)
      : x(gradient(points, wanted.x, extended(in.leading, in.features), has_terms)),
        centers(gradient(points, wanted.centers, {in.num_centers, in.features}, has_terms)),
        sigmas(gradient(in.computed, wanted.sigmas, {in.num_centers}, has_terms)),
        halves(points.type != in.computed.type) {}

  template <class T>
  PairGradients<T> pointers() const {
    if (halves) return {nullptr, nullptr, writable<T>(sigmas)};
    return {writable<T>(x), writable<T>(centers), writable<T>(sigmas)};
  }

  // All three in the inputs' dtype, and then any others.
  template <class... Others>
  auto narrowed(const PairTensors& in, const Others&... others) const {
    return std::tuple(halves ? x : in.narrowed(x), halves ? centers : in.narrowed(centers),
                      in.narrowed(sigmas), in.narrowed(others)...);
  }
};

// The tensors of a call, beside the points, that a backend may convert for itself.
struct LargeTensors {
  const GradientTensors* grads = nullptr;
  const Tensor *grad_out = nullptr, *out = nullptr;  // of an output layer
};

// How tensors reach a backend's kernels: through torch's own copies, unless a backend that has a
// quicker way specialises this.
template <class Backend>
struct RbfBridge {
  static Tensor converted(const Tensor& tensor, const Placement&, const Placement& to) {
    return to.copy_of(tensor);
  }

  // What the kernels write the gradients of the points as, and an output layer's result.
  static const Placement& large_results(const PairTensors& in) { return in.computed; }

  static Tensor large_input(const PairTensors& in, const Tensor& tensor) {
    return in.widened(tensor);
  }

  template <template <class> class Args, class T>
  static void run(const PairTensors& in, Args<T> args, LargeTensors = {}) {
    const Tensor x = in.widened(in.x), centers = in.widened(in.centers);
    args.pairs.x = readable<T>(x);
    args.pairs.centers = readable<T>(centers);
    Backend(in.x).run(args);
  }
};

template <class Backend>
struct RbfOps {
  using Bridge = RbfBridge<Backend>;

  static Tensor rbf(Tensor x, Tensor centers, Tensor sigmas, StringHandle kernel,
                    OptionalTensor distances) {
    return forward({Bridge::converted, x, centers, sigmas, radial_named(kernel), distances});
  }

  static std::tuple<Tensor, Tensor, Tensor> rbf_backward(Tensor grad, Tensor x, Tensor centers,
                                                         Tensor sigmas, StringHandle kernel,
                                                         OptionalTensor distances, int64_t wanted) {
    return backward(grad, {Bridge::converted, x, centers, sigmas, radial_named(kernel), distances},
                    wanted);
  }

  static Tensor squared_distances(Tensor x, Tensor centers) {
    return forward({Bridge::converted, x, centers, std::nullopt, Radial::squared_distance});
  }

  static std::tuple<Tensor, Tensor> squared_distances_backward(Tensor grad, Tensor x,
                                                               Tensor centers, int64_t wanted) {
    const auto grads = backward(
        grad, {Bridge::converted, x, centers, std::nullopt, Radial::squared_distance}, wanted & 3);
    return {std::get<0>(grads), std::get<1>(grads)};
  }

  static Tensor rbf_linear(Tensor x, Tensor centers, Tensor sigmas, Tensor weight,
                           OptionalTensor bias, StringHandle kernel) {
    const PairTensors in(Bridge::converted, x, centers, sigmas, radial_named(kernel));
    weight = checked_weight(in, weight);
    const int64_t outputs = weight.size(0);
    if (bias) bias = in.input("bias", *bias, {outputs});
    const Shape shape = extended(in.leading, outputs);
    if (in.empty() || outputs == 0) {
      Tensor out = in.given.empty(shape);
      return bias ? torch::stable::copy_(out, *bias) : torch::stable::zero_(out);
    }
    if (may_skip(in, outputs)) {
      const Tensor out = in.computed.empty(shape);
      run_as_batch(in, weight, [&](const auto& batch, auto zero) {
        using T = decltype(zero);
        return RbfBatchForward<T>{batch, writable<T>(out), nullptr, nullptr, readable<T>(bias)};
      });
      return in.narrowed(out);
    }
    const Tensor out = Bridge::large_results(in).empty(shape);
    const bool halves = Bridge::large_results(in).type != in.computed.type;
    with_scalar(in.computed.type, [&](auto zero) {
      using T = decltype(zero);
      Bridge::run(in,
                  RbfLinearForward<T>{in.pairs<T>(), outputs, readable<T>(weight),
                                      readable<T>(bias), halves ? nullptr : writable<T>(out)},
                  {nullptr, nullptr, &out});
    });
    return halves ? out : in.narrowed(out);
  }

  static std::tuple<Tensor, Tensor, Tensor, Tensor> rbf_linear_backward(
      Tensor grad, Tensor x, Tensor centers, Tensor sigmas, Tensor weight, StringHandle kernel,
      int64_t wanted) {
    const PairTensors in(Bridge::converted, x, centers, sigmas, radial_named(kernel));
    weight = checked_weight(in, weight);
    const int64_t outputs = weight.size(0);
    in.given.require("grad", grad, "x", extended(in.leading, outputs));
    const bool has_terms = !in.empty() && outputs > 0, skips = has_terms && may_skip(in, outputs);
    grad = skips ? in.widened(grad) : Bridge::large_input(in, grad);
    const GradientTensors grads(in, skips ? in.computed : Bridge::large_results(in), wanted,
                                has_terms);
    const Tensor grad_weight =
        gradient(in.computed, Wanted(wanted).fourth, {outputs, in.num_centers}, has_terms);
    if (skips && Wanted(wanted).any()) {
      run_as_batch(in, weight, [&](const auto& batch, auto zero) {
        using T = decltype(zero);
        RbfBatchBackward<T> job{batch};
        job.grad_out = readable<T>(grad), job.row_stride = outputs, job.column_stride = 1;
        job.grads = grads.pointers<T>(), job.grad_weight = writable<T>(grad_weight);
        return job;
      });
    } else if (has_terms && Wanted(wanted).any()) {
      with_scalar(in.computed.type, [&](auto zero) {
        using T = decltype(zero);
        Bridge::run(
            in,
            RbfLinearBackward<T>{in.pairs<T>(), outputs, readable<T>(weight), readable<T>(grad),
                                 grads.pointers<T>(), writable<T>(grad_weight)},
            {&grads, &grad});
      });
    }
    return grads.narrowed(in, grad_weight);
  }

 private:
  template <class T>
  static RbfBatch<T> as_batch(const PairTensors& in, int64_t outputs) {
    RbfBatch<T> batch{1, in.pairs<T>(), Reduction::sum, nullptr, outputs};
    batch.pairs.skipping = wanted_skipping();
    return batch;
  }

  // Far pairs are skipped only in a batch, so such a layer goes as a batch of one.
  static bool may_skip(const PairTensors& in, int64_t outputs) {
    return Backend::may_skip(as_batch<float>(in, outputs));
  }

  template <class MakeJob>
  static void run_as_batch(const PairTensors& in, const Tensor& weight, const MakeJob& make_job) {
    const Tensor x = in.widened(in.x), centers = in.widened(in.centers);
    with_scalar(in.computed.type, [&](auto zero) {
      using T = decltype(zero);
      RbfBatch<T> batch = as_batch<T>(in, weight.size(0));
      batch.pairs.x = readable<T>(x), batch.pairs.centers = readable<T>(centers);
      batch.weight = readable<T>(weight);
      Backend(x).run(make_job(batch, zero));
    });
  }

  static Tensor checked_weight(const PairTensors& in, const Tensor& weight) {
    require_matrix("weight", weight, "(outputs, centres)");
    return in.input("weight", weight, {weight.size(0), in.num_centers});
  }

  static Tensor forward(const PairTensors& in) {
    const Tensor out = in.given.empty(extended(in.leading, in.num_centers));
    if (in.empty()) return out;
    with_scalar(in.computed.type, [&](auto zero) {
      using T = decltype(zero);
      Bridge::run(in, RbfForward<T>{in.pairs<T>(), out.mutable_data_ptr(), in.storage()});
    });
    return out;
  }

  static std::tuple<Tensor, Tensor, Tensor> backward(Tensor grad, const PairTensors& in,
                                                     int64_t wanted) {
    grad = in.per_pair("grad", grad);
    const GradientTensors grads(in, Bridge::large_results(in), wanted, !in.empty());
    if (!in.empty() && Wanted(wanted & 7).any()) {
      with_scalar(in.computed.type, [&](auto zero) {
        using T = decltype(zero);
        Bridge::run(in,
                    RbfBackward<T>{in.pairs<T>(), grad.const_data_ptr(), grad.stride(0),
                                   grad.stride(1), in.storage(), grads.pointers<T>()},
                    {&grads});
      });
    }
    return grads.narrowed(in);
  }
};

}  // namespace shallow_ext
