// The `Device` that the launch logic sees. Its scratch memory is poisoned, and counted.
#pragma once

#include <algorithm>
#include <numeric>

#include "cuda/device.h"
#include "cuda_runtime.h"

namespace emulation {

// Exactly the size asked for, so that AddressSanitizer guards the first byte beyond.
inline std::shared_ptr<char> allocate_aligned(int64_t bytes) {
  constexpr std::align_val_t kAlignment{16};
  return {static_cast<char*>(operator new(bytes, kAlignment)),
          [](char* data) { operator delete(data, kAlignment); }};
}

class EmulatedDevice final : public shallow_ext::cuda::Device {
 public:
  explicit EmulatedDevice(int64_t multiprocessors)
      : Device(&launches, {multiprocessors, settings.tensor_cores}) {}

  int64_t peak_bytes() const { return peak_bytes_; }

  shallow_ext::cuda::SortedKeys sort(int64_t count,
                                     const std::function<void(int32_t*)>& write) const override {
    const auto keys = scratch<int32_t>(count);
    return {keys, sorted_places(keys.get(), count, write)};
  }

  std::shared_ptr<int64_t> order(int64_t count,
                                 const std::function<void(int64_t*)>& write) const override {
    return sorted_places(scratch<int64_t>(count).get(), count, write);
  }

 private:
  template <class Key>
  std::shared_ptr<int64_t> sorted_places(Key* keys, int64_t count,
                                         const std::function<void(Key*)>& write) const {
    const auto places = scratch<int64_t>(count);
    write(keys);
    std::iota(places.get(), places.get() + count, 0);
    std::stable_sort(places.get(), places.get() + count,
                     [keys](int64_t a, int64_t b) { return keys[a] < keys[b]; });
    std::sort(keys, keys + count);
    return places;
  }

  std::shared_ptr<void> allocate(int64_t bytes) const override {
    const auto memory = allocate_aligned(bytes);
    std::memset(memory.get(), 0xFF, bytes);
    peak_bytes_ = std::max(peak_bytes_, bytes_ += bytes);
    return {memory.get(), [this, memory, bytes](void*) { bytes_ -= bytes; }};
  }

  mutable int64_t bytes_ = 0, peak_bytes_ = 0;
};

// Launches the kernel with that index in faults.cu.
void commit_fault(const shallow_ext::cuda::Device& device, int fault);

}  // namespace emulation
