// Exposes TorchDevice on CPU tensors, where its calls into torch are the same as on a GPU.
#include "cuda/torch_device.h"

using namespace shallow_ext;

extern "C" void sort_through_torch(int64_t count, int32_t* keys, int64_t* places) {
  const cuda::TorchDevice device(Placement(torch::stable::empty({1})), nullptr, {1, true});
  const auto copy = device.scratch<int32_t>(count);
  std::copy_n(keys, count, copy.get());
  const cuda::SortedKeys sorted =
      device.sort(count, [&](int32_t* unsorted) { std::copy_n(copy.get(), count, unsorted); });
  std::copy_n(sorted.keys.get(), count, keys);
  std::copy_n(sorted.places.get(), count, places);
}
