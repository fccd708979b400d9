// The operator for a chain of any kind of unit, for either device's `Backend`.
#pragma once

#include <tuple>

#include "ops/rbm_tensors.h"

namespace shallow_ext {

template <class Backend>
std::tuple<Tensor, Tensor, Tensor, Tensor> unit_chain(
    Tensor v, OptionalTensor offsets, OptionalTensor items, OptionalTensor h, Tensor W, Tensor a,
    Tensor b, OptionalTensor sigma, OptionalTensor clamp, OptionalTensor beta, Tensor key,
    OptionalTensor row_ids, int64_t states, int64_t k, bool masked) {
  const RbmShape slots(W);
  if (states < 1 || slots.visible % states || (sigma && states > 1)) {
    refuse("states must divide the columns of W, and be 1 if there is a sigma");
  }
  if (k < int(h.has_value()) || k > kLargest<int32_t>) {
    refuse("k is " + std::to_string(k) + ", but must be from 1 to 2^31 - 1");
  }
  RbmShape model = slots;
  model.visible /= states;
  const Placement& placement = model.placement;
  const BatchTensors v0(model, v, offsets, items);
  const NoiseTensors noise(model, key, row_ids, v0.rows);
  const Shape per_hidden = extended(v0.leading, model.hidden);
  const bool shares_a = a.numel() == model.hidden;
  placement.require("a", a, "W", shares_a ? shape_of(a) : per_hidden);
  b = slots.bias("b", b, slots.visible);
  if (h) placement.require("h", *h, "W", per_hidden);
  if (sigma) sigma = model.bias("sigma", *sigma, model.visible);
  if (clamp) placement.as(ScalarType::Bool).require("clamp", *clamp, "W", shape_of(v));
  if (beta) placement.require("beta", *beta, "W", v0.leading);

  const Tensor vk = placement.empty(shape_of(v)), ph0 = placement.empty(h ? Shape{0} : per_hidden),
               phk = placement.empty(per_hidden), hk = placement.empty(per_hidden);
  if (v0.rows == 0) return {vk, ph0, phk, hk};
  Backend backend(W);
  if (!slots.is_item_major(W)) W = packed(torch::stable::transpose(W, 0, 1));
  a = packed(a), h = packed(h), clamp = packed(clamp), beta = packed(beta);
  const Visible kind = sigma        ? Visible::gaussian
                       : states > 1 ? Visible::categorical
                                    : Visible::binary;
  with_scalar(placement.type, [&](auto zero) {
    using T = decltype(zero);
    backend.run(UnitChain<T>{kind,
                             model.visible,
                             states,
                             model.hidden,
                             v0.batch<T>(),
                             readable<T>(h),
                             readable<T>(W),
                             readable<T>(a),
                             shares_a ? 0 : model.hidden,
                             readable<T>(b),
                             readable<T>(sigma),
                             readable<uint8_t>(clamp),
                             readable<T>(beta),
                             noise.noise(),
                             k,
                             masked && !offsets,
                             writable<T>(vk),
                             writable<T>(ph0),
                             writable<T>(phk),
                             writable<T>(hk)});
  });
  return {vk, ph0, phk, hk};
}

}  // namespace shallow_ext
