// The RBM sampling operators, from tensors to kernel arguments, for either device's `Backend`.
#pragma once

#include <tuple>

#include "ops/rbm_tensors.h"

namespace shallow_ext {

template <class Backend>
struct SamplingOps {
  static std::tuple<Tensor, Tensor, Tensor> gibbs(Tensor v, OptionalTensor offsets,
                                                  OptionalTensor items, Tensor W, Tensor a,
                                                  Tensor b, OptionalTensor U, Tensor key,
                                                  OptionalTensor row_ids, int64_t k,
                                                  std::optional<double> missing_as) {
    if (k < 1 || k > kLargest<int32_t>) {
      refuse("k is " + std::to_string(k) + ", but must be from 1 to 2^31 - 1");
    }
    const auto [ph0, phk, vk] = chain(v, offsets, items, W, a, b, U, key, row_ids, k, missing_as);
    return {*vk, ph0, *phk};
  }

  static std::tuple<Tensor, Tensor> sample_hidden(Tensor v, OptionalTensor offsets,
                                                  OptionalTensor items, Tensor W, Tensor a,
                                                  OptionalTensor U, Tensor key,
                                                  OptionalTensor row_ids,
                                                  std::optional<double> missing_as) {
    const auto drawn = chain(v, offsets, items, W, a, std::nullopt, U, key, row_ids, 0, missing_as);
    return {std::get<0>(drawn), *std::get<1>(drawn)};
  }

  static Tensor hidden_logits(Tensor v, OptionalTensor offsets, OptionalTensor items, Tensor W,
                              Tensor a, OptionalTensor U, std::optional<double> missing_as) {
    constexpr auto none = std::nullopt;
    return std::get<0>(chain(v, offsets, items, W, a, none, U, none, none, 0, missing_as));
  }

  static std::tuple<Tensor, Tensor> sample_visible(Tensor h, Tensor W, Tensor b, Tensor key,
                                                   OptionalTensor row_ids) {
    const RbmShape model(W);
    model.placement.require("h", h, "W");
    const Shape leading = leading_shape("h", h, model.hidden, "hidden units, as W does");
    const int64_t rows = checked_row_count(count_of(leading));
    b = model.bias("b", b, model.visible);
    const NoiseTensors noise(model, key, row_ids, rows);
    const Tensor probabilities = model.placement.empty(extended(leading, model.visible));
    const Tensor sample = model.placement.empty(extended(leading, model.visible));
    if (rows == 0) return {probabilities, sample};
    Backend backend(W);
    h = packed(h);
    const bool hidden_major = Backend::kReadsHiddenMajor && !model.is_item_major(W);
    W = laid_out(model, W, hidden_major);
    with_scalar(model.placement.type, [&](auto zero) {
      using T = decltype(zero);
      backend.run(VisibleDraw<T>{model.visible,
                                 model.hidden,
                                 rows,
                                 readable<T>(h),
                                 {readable<T>(W), nullptr, readable<T>(b), nullptr},
                                 noise.noise(),
                                 writable<T>(probabilities),
                                 writable<T>(sample),
                                 hidden_major});
    });
    return {probabilities, sample};
  }

 private:
  static Tensor laid_out(const RbmShape& model, const Tensor& weights, bool hidden_major) {
    if (hidden_major) return packed(weights);
    return model.is_item_major(weights) ? weights : packed(torch::stable::transpose(weights, 0, 1));
  }

  // Returns (ph0, phk, vk), or with no steps (ph0, h0), or with no key either the logits alone.
  static std::tuple<Tensor, OptionalTensor, OptionalTensor> chain(
      const Tensor& v, const OptionalTensor& offsets, const OptionalTensor& items, Tensor W,
      Tensor a, OptionalTensor b, OptionalTensor U, const OptionalTensor& key,
      const OptionalTensor& row_ids, int64_t steps, std::optional<double> missing_as) {
    const RbmShape model(W);
    const BatchTensors v0(model, v, offsets, items);
    if (offsets && !missing_as) refuse("compressed rows need a number for missing_as");
    a = model.bias("a", a, model.hidden);
    if (b) b = model.bias("b", *b, model.visible);
    if (U) model.placement.require("U", *U, "W", shape_of(W));
    const NoiseTensors noise(model, key, row_ids, v0.rows);
    const ChainGoal goal = steps ? ChainGoal::chain
                           : key ? ChainGoal::hidden_draw
                                 : ChainGoal::hidden_logits;
    const Tensor first = model.placement.empty(extended(v0.leading, model.hidden));
    OptionalTensor second, vk;
    if (key) second = model.placement.empty(extended(v0.leading, model.hidden));
    if (steps) vk = model.placement.empty(shape_of(v));
    if (v0.rows == 0) return {first, second, vk};
    Backend backend(W);
    const bool hidden_major = Backend::kReadsHiddenMajor && !model.is_item_major(W);
    W = laid_out(model, W, hidden_major);
    if (U) U = laid_out(model, *U, hidden_major);
    with_scalar(model.placement.type, [&](auto zero) {
      using T = decltype(zero);
      backend.run(Chain<T>{model.visible,
                           model.hidden,
                           v0.batch<T>(),
                           {readable<T>(W), readable<T>(a), readable<T>(b), readable<T>(U)},
                           noise.noise(),
                           steps,
                           missing_as && (key || !offsets),
                           T(missing_as.value_or(0)),
                           writable<T>(first),
                           goal == ChainGoal::hidden_draw ? writable<T>(*second) : nullptr,
                           steps ? writable<T>(*vk) : nullptr,
                           steps ? writable<T>(*second) : nullptr,
                           goal,
                           hidden_major});
    });
    return {first, second, vk};
  }
};

}  // namespace shallow_ext
