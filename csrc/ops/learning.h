// The RBM update operators, from tensors to kernel arguments, for either device's `Backend`.
#pragma once

#include "ops/rbm_tensors.h"

namespace shallow_ext {

// Parameters and their optimiser state. These are written in place, so none can be repacked.
class OptimizerTensors {
 public:
  const RbmShape model;
  const bool hidden_major;

  OptimizerTensors(const std::vector<Tensor>& parameters, const std::vector<Tensor>& velocities,
                   const OptionalTensor& last_step, int64_t step, double momentum, double shrink,
                   bool may_be_hidden_major)
      : model(first_of(parameters)),
        hidden_major(may_be_hidden_major && !last_step && !model.is_item_major(parameters[0])),
        parameters_(parameters),
        velocities_(velocities),
        last_step_(last_step),
        step_(step),
        momentum_(momentum),
        shrink_(shrink) {
    require_layout(parameters);
    if (velocities.size() != (last_step ? parameters.size() : 0)) {
      refuse("last_step and one velocity per parameter must come together");
    }
    if (step < 0 || step >= kLargest<int32_t>) refuse("step must be from 0 to 2^31 - 2");
    if (last_step) {
      require_layout(velocities);
      model.indices("last_step", *last_step, ScalarType::Int, model.visible);
      if (!last_step->is_contiguous()) refuse("last_step must be contiguous");
    } else if (momentum != 0 || shrink != 0) {
      refuse("momentum and shrink need velocities");
    }
  }

  template <class T>
  Optimizer<T> optimizer() const {
    return {model.visible,
            model.hidden,
            pointers<T>(parameters_),
            pointers<T>(velocities_),
            last_step_ ? writable<int32_t>(*last_step_) : nullptr,
            int32_t(step_),
            momentum_,
            shrink_};
  }

 private:
  static const Tensor& first_of(const std::vector<Tensor>& parameters) {
    if (parameters.size() != 3 && parameters.size() != 4) {
      refuse("parameters must be [W, a, b] or [W, a, b, U]");
    }
    return parameters[0];
  }

  void require_layout(const std::vector<Tensor>& tensors) const {
    model.bias("a", tensors[1], model.hidden);
    model.bias("b", tensors[2], model.visible);
    if (!tensors[1].is_contiguous() || !tensors[2].is_contiguous()) {
      refuse("a and b must be contiguous");
    }
    for (size_t i = 0; i < tensors.size(); i += 3) {
      model.placement.require(i ? "U" : "W", tensors[i], "W", {model.hidden, model.visible});
      if (!(hidden_major ? tensors[i].is_contiguous() : model.is_item_major(tensors[i]))) {
        refuse(
            "W and U must both be transposes of contiguous data or, on the CPU and without "
            "velocities, both be contiguous");
      }
    }
  }

  template <class T>
  static Parameters<T> pointers(const std::vector<Tensor>& tensors) {
    const auto at = [&](size_t i) {
      return i < tensors.size() ? writable<T>(tensors[i]) : nullptr;
    };
    return {at(0), at(1), at(2), at(3)};
  }

  const std::vector<Tensor>&parameters_, &velocities_;
  OptionalTensor last_step_;
  int64_t step_;
  double momentum_, shrink_;
};

template <class Backend>
struct LearningOps {
  static void catch_up(OptionalTensor items, std::vector<Tensor> parameters,
                       std::vector<Tensor> velocities, Tensor last_step, int64_t step,
                       double momentum, double shrink) {
    const OptimizerTensors state(parameters, velocities, last_step, step, momentum, shrink, false);
    const int64_t count = items ? items->numel() : state.model.visible;
    if (items) {
      items = state.model.indices("items", *items, ScalarType::Int, count);
      require_items_below(*items, state.model.visible);
    }
    if (count == 0) return;
    Backend backend(last_step);
    with_scalar(state.model.placement.type, [&](auto zero) {
      using T = decltype(zero);
      backend.run(CatchUp<T>{state.optimizer<T>(), count, readable<int32_t>(items)});
    });
  }

  static void contrastive_update(Tensor v0, Tensor offsets, Tensor items, Tensor vk, Tensor ph0,
                                 Tensor phk, double missing_as, double rate,
                                 std::vector<Tensor> parameters, std::vector<Tensor> velocities,
                                 OptionalTensor last_step, int64_t step, double momentum,
                                 double shrink) {
    const OptimizerTensors state(parameters, velocities, last_step, step, momentum, shrink,
                                 Backend::kReadsHiddenMajor);
    const RbmShape& model = state.model;
    const BatchTensors batch(model, v0, offsets, items);
    if (batch.rows == 0) refuse("an update needs at least one row");
    model.placement.require("vk", vk, "W", shape_of(v0));
    model.placement.require("ph0", ph0, "W", {batch.rows, model.hidden});
    model.placement.require("phk", phk, "W", {batch.rows, model.hidden});
    Backend backend(v0);
    vk = packed(vk);
    ph0 = packed(ph0);
    phk = packed(phk);
    with_scalar(model.placement.type, [&](auto zero) {
      using T = decltype(zero);
      backend.run(Update<T>{state.optimizer<T>(), batch.batch<T>(), readable<T>(vk),
                            readable<T>(ph0), readable<T>(phk), T(missing_as), T(rate),
                            state.hidden_major});
    });
  }
};

}  // namespace shallow_ext
