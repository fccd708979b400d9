// Connects the CUDA kernels to torch.
#include <dlfcn.h>
#include <torch/csrc/stable/accelerator.h>

#include "cuda/kernels.h"
#include "cuda/torch_device.h"
#include "ops/register.h"

namespace shallow_ext::cuda {
namespace {

// Looked up at run time, so that this library builds and loads beside a torch without CUDA.
void* current_stream(int32_t device) {
  static const auto getter = [] {
    // Python opens torch's libraries privately, so the global scope may not have the symbol.
    void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    return reinterpret_cast<AOTITorchError (*)(int32_t, void**)>(
        dlsym(library ? library : RTLD_DEFAULT, "aoti_torch_get_current_cuda_stream"));
  }();
  void* stream = nullptr;
  if (!getter || getter(device, &stream) != AOTI_TORCH_SUCCESS) {
    throw std::runtime_error("torch did not give its current CUDA stream");
  }
  return stream;
}

class Backend {
 public:
  static constexpr bool kReadsHiddenMajor = false;

  explicit Backend(const Tensor& on_device) : Backend(Placement(on_device)) {}

  static bool may_skip(const RbfBatch<float>& batch) { return layer_may_skip(batch); }

  template <class Args>
  void run(const Args& args) {
    cuda::run(device_, args);
  }

 private:
  explicit Backend(const Placement& placement)
      : guard_(placement.device_index),
        device_(placement, current_stream(placement.device_index),
                capabilities_of(placement.device_index)) {}

  const torch::stable::accelerator::DeviceGuard guard_;
  const TorchDevice device_;
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(shallow_ext, CUDA, m) { register_operators<Backend>(m); }

}  // namespace shallow_ext::cuda
