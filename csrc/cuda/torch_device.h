// Scratch memory and sorting from torch, whose allocator follows streams and CUDA graphs.
#pragma once

#include <array>

#include "cuda/device.h"
#include "ops/tensors.h"

namespace shallow_ext::cuda {

class TorchDevice final : public Device {
 public:
  TorchDevice(const Placement& placement, void* stream, Capabilities capabilities)
      : Device(stream, capabilities), placement_(placement) {}

  SortedKeys sort(int64_t count, const std::function<void(int32_t*)>& write) const override {
    const auto [keys, places] = sorted(ScalarType::Int, count, write, "ratings");
    return {held<int32_t>(keys), held<int64_t>(places)};
  }

  Scratch<int64_t> order(int64_t count, const std::function<void(int64_t*)>& write) const override {
    return held<int64_t>(sorted(ScalarType::Long, count, write, "points").second);
  }

 private:
  template <class Key>
  std::pair<Tensor, Tensor> sorted(ScalarType type, int64_t count,
                                   const std::function<void(Key*)>& write, const char* what) const {
    using torch::stable::detail::from, torch::stable::detail::to;
    const Tensor keys = placement_.as(type).empty({count});
    write(writable<Key>(keys));
    const std::optional<bool> stable = true;
    const int64_t dim = 0;
    const bool descending = false;
    std::array<StableIValue, 4> stack{from(keys), from(stable), from(dim), from(descending)};
    // torch gives no cause, but with these arguments only its allocations can fail.
    if (torch_call_dispatcher("aten::sort", "stable", stack.data(), TORCH_ABI_VERSION) !=
        AOTI_TORCH_SUCCESS) {
      out_of_memory(placement_.is_gpu(), "room to sort " + std::to_string(count) + " " + what);
    }
    return {to<Tensor>(stack[0]), to<Tensor>(stack[1])};
  }

  Scratch<void> allocate(int64_t bytes) const override {
    return held<void>(placement_.as(ScalarType::Byte).empty({bytes}));
  }

  template <class T>
  static Scratch<T> held(const Tensor& tensor) {
    return {std::make_shared<Tensor>(tensor), writable<T>(tensor)};
  }

  const Placement placement_;
};

}  // namespace shallow_ext::cuda
