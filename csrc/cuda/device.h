// What the kernels need of the GPU that they run on. Free of torch and of CUDA headers.
#pragma once

#include <functional>
#include <memory>

#include "common/portable.h"

namespace shallow_ext::cuda {

// Device memory. It is reused in stream order, so it may be dropped once its last kernel is queued.
template <class T>
using Scratch = std::shared_ptr<T>;

struct SortedKeys {
  Scratch<int32_t> keys;
  Scratch<int64_t> places;  // where each key was before; equal keys keep their order
};

struct Capabilities {
  int64_t multiprocessors;
  bool tensor_cores;  // whether the code that will run was built for Ampere or later
};

Capabilities capabilities_of(int device);

class Device : public Capabilities {
 public:
  void* const stream;

  // Uninitialised, and aligned to 16 bytes or more.
  template <class T>
  Scratch<T> scratch(int64_t count) const {
    return count ? std::static_pointer_cast<T>(allocate(count * sizeof(T))) : nullptr;
  }

  // Sorts the `count` keys, at least one, that `write` queues a kernel to fill in.
  virtual SortedKeys sort(int64_t count, const std::function<void(int32_t*)>& write) const = 0;
  // The same for 64-bit keys, of which it gives the places alone.
  virtual Scratch<int64_t> order(int64_t count,
                                 const std::function<void(int64_t*)>& write) const = 0;

 protected:
  Device(void* stream, Capabilities capabilities) : Capabilities(capabilities), stream(stream) {}
  ~Device() = default;

  virtual Scratch<void> allocate(int64_t bytes) const = 0;
};

}  // namespace shallow_ext::cuda
