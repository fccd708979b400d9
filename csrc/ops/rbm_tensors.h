// Checks of the tensors that the RBM operators take.
#pragma once

#include "common/rbm/arguments.h"
#include "ops/tensors.h"

namespace shallow_ext {

// Only host memory can be read without a sync; GPU kernels guard each index as they use it.
inline void require_items_below(const Tensor& items, int64_t visible) {
  if (!items.is_cpu()) return;
  const uint32_t* item = readable<uint32_t>(items);
  const uint32_t *end = item + items.numel(), last = uint32_t(visible - 1);
  uint32_t signs = 0;  // unlike a maximum, this vectorises on every processor
  for (const uint32_t* at = item; at < end; ++at) signs |= *at | (last - *at);
  if (signs >> 31) {
    refuse("items holds " + std::to_string(int32_t(*std::max_element(item, end))) +
           ", but must be from 0 to " + std::to_string(visible - 1));
  }
}

// The sizes, device and dtype that W sets for every other argument.
struct RbmShape {
  Placement placement;
  int64_t hidden, visible;

  explicit RbmShape(const Tensor& W) : placement(W) {
    require_float32_or_64("W", placement);
    require_matrix("W", W, "(hidden units, visible units)");
    hidden = W.size(0);
    visible = W.size(1);
    if (std::min(hidden, visible) < 1 || std::max(hidden, visible) > kLargest<int32_t>) {
      refuse("W has shape " + describe(shape_of(W)) + ", but each size must be from 1 to 2^31 - 1");
    }
  }

  Tensor bias(const char* name, const Tensor& tensor, int64_t size) const {
    placement.require(name, tensor, "W", tensor.dim() == 1 ? Shape{size} : Shape{1, size});
    return packed(tensor);
  }

  bool is_item_major(const Tensor& weights) const {
    return (hidden == 1 || weights.stride(0) == 1) && (visible == 1 || weights.stride(1) == hidden);
  }

  Tensor indices(const char* name, const Tensor& tensor, ScalarType type, int64_t count) const {
    placement.as(type).require(name, tensor, "W", {count});
    return packed(tensor);
  }
};

inline int64_t checked_row_count(int64_t rows) {
  if (rows > kLargest<int32_t>) refuse("a batch may have at most 2^31 - 1 rows");
  return rows;
}

class BatchTensors {
 public:
  Shape leading;
  int64_t rows;

  BatchTensors(const RbmShape& model, const Tensor& v, const OptionalTensor& offsets,
               const OptionalTensor& items)
      : values_(packed(v)) {
    model.placement.require("v", v, "W");
    if (offsets.has_value() != items.has_value()) refuse("offsets and items must come together");
    if (offsets) {
      model.placement.require("v", v, "W", {v.numel()});
      leading = {std::max<int64_t>(offsets->numel() - 1, 0)};
      offsets_ = model.indices("offsets", *offsets, ScalarType::Long, leading[0] + 1);
      items_ = model.indices("items", *items, ScalarType::Int, v.numel());
      require_items_below(*items_, model.visible);
    } else {
      leading = leading_shape("v", v, model.visible, "visible units, as W does");
    }
    rows = checked_row_count(count_of(leading));
    if (offsets && v.is_cpu()) require_offsets_in_order();
  }

  template <class T>
  Batch<T> batch() const {
    return {rows, values_.numel(), readable<T>(values_), readable<int64_t>(offsets_),
            readable<int32_t>(items_)};
  }

 private:
  void require_offsets_in_order() const {
    const int64_t* offsets = readable<int64_t>(offsets_);
    if (offsets[0] < 0 || !std::is_sorted(offsets, offsets + rows + 1) ||
        offsets[rows] - offsets[0] != values_.numel()) {
      refuse("offsets must rise from 0 or more, and span the " + std::to_string(values_.numel()) +
             " entries of v");
    }
  }

  Tensor values_;
  OptionalTensor offsets_, items_;
};

class NoiseTensors {
 public:
  NoiseTensors(const RbmShape& model, const OptionalTensor& key, const OptionalTensor& row_ids,
               int64_t rows) {
    if (key) key_ = model.indices("key", *key, ScalarType::Long, 1);
    if (row_ids) row_ids_ = model.indices("row_ids", *row_ids, ScalarType::Long, rows);
  }

  Noise noise() const { return {readable<int64_t>(key_), readable<int64_t>(row_ids_)}; }

 private:
  OptionalTensor key_, row_ids_;
};

}  // namespace shallow_ext
