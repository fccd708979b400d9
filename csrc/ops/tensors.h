// Checking, allocating and unwrapping tensors, for the operators of both devices.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "common/errors.h"
#include "common/portable.h"

namespace shallow_ext {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;
using Shape = std::vector<int64_t>;

// Reads and frees an operator's `str`. torch's own conversion to std::string leaks one in each
// call.
inline std::string take_string(StringHandle handle) {
  const char* data = nullptr;
  size_t length = 0;
  TORCH_ERROR_CODE_CHECK(torch_string_c_str(handle, &data));
  TORCH_ERROR_CODE_CHECK(torch_string_length(handle, &length));
  std::string text(data, length);
  TORCH_ERROR_CODE_CHECK(torch_delete_string(handle));
  return text;
}

inline Shape shape_of(const Tensor& tensor) {
  const auto sizes = tensor.sizes();
  return {sizes.begin(), sizes.end()};
}

inline std::string describe(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "(" + text + (shape.size() == 1 ? ",)" : ")");
}

inline std::string describe(ScalarType type) {
  switch (type) {
    case ScalarType::Half:
      return "float16";
    case ScalarType::BFloat16:
      return "bfloat16";
    case ScalarType::Float:
      return "float32";
    case ScalarType::Double:
      return "float64";
    case ScalarType::Int:
      return "int32";
    case ScalarType::Long:
      return "int64";
    default:
      return torch::headeronly::toString(type);
  }
}

// A tensor's device and dtype, read once, since each reading is a call into torch.
struct Placement {
  int32_t device_type, device_index;
  ScalarType type;

  explicit Placement(const Tensor& tensor) : type(tensor.scalar_type()) {
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(tensor.get(), &device_type));
    device_index = tensor.get_device_index();
  }

  Placement as(ScalarType other) const {
    Placement placement = *this;
    placement.type = other;
    return placement;
  }

  bool is_gpu() const { return device_type == aoti_torch_device_type_cuda(); }

  std::string device() const {
    if (device_type == aoti_torch_device_type_cpu()) return "cpu";
    return (is_gpu() ? "cuda:" : "device ") + std::to_string(device_index);
  }

  // Quicker than new_empty, which goes through the dispatcher with boxed arguments.
  Tensor empty(const Shape& shape) const {
    Shape strides(shape.size(), 1);
    for (size_t i = shape.size(); i-- > 1;) {
      strides[i - 1] = strides[i] * std::max<int64_t>(shape[i], 1);
    }
    const int32_t dtype = torch::stable::detail::to<int32_t>(torch::stable::detail::from(type));
    AtenTensorHandle handle = nullptr;
    if (aoti_torch_empty_strided(shape.size(), shape.data(), strides.data(), dtype, device_type,
                                 device_index, &handle) != AOTI_TORCH_SUCCESS) {
      out_of_memory(is_gpu(), "a " + describe(type) + " tensor of shape " + describe(shape) +
                                  " on " + device());
    }
    return Tensor(handle);
  }

  // Contiguous, and of this dtype. Were torch to allocate it, a failure would not tell its cause.
  Tensor copy_of(const Tensor& tensor) const {
    Tensor copy = empty(shape_of(tensor));
    torch::stable::copy_(copy, tensor);
    return copy;
  }

  // Refuses a tensor that is not placed like this one, which `owner` names.
  void require(const char* name, const Tensor& tensor, const char* owner) const {
    const Placement other(tensor);
    if (other.device_type != device_type || other.device_index != device_index) {
      refuse(std::string(name) + " is on " + other.device() + ", but " + owner + " is on " +
             device() + "; they must be on the same device");
    }
    if (other.type != type) {
      refuse(std::string(name) + " has dtype " + describe(other.type) + ", but must be " +
             describe(type) + " to go with " + owner);
    }
  }

  void require(const char* name, const Tensor& tensor, const char* owner,
               const Shape& shape) const {
    require(name, tensor, owner);
    const auto sizes = tensor.sizes();
    if (!std::equal(sizes.begin(), sizes.end(), shape.begin(), shape.end())) {
      refuse(std::string(name) + " has shape " + describe(shape_of(tensor)) + ", but must be " +
             describe(shape));
    }
  }
};

inline void require_float32_or_64(const char* name, const Placement& placement) {
  if (placement.type != ScalarType::Float && placement.type != ScalarType::Double) {
    refuse(std::string(name) + " has dtype " + describe(placement.type) +
           ", but must be float32 or float64");
  }
}

inline void require_matrix(const char* name, const Tensor& tensor, const char* axes) {
  if (tensor.dim() != 2) {
    refuse(std::string(name) + " has shape " + describe(shape_of(tensor)) + ", but must be " +
           axes);
  }
}

// The shape of `tensor` less its last axis, which must hold `size` of `what`.
inline Shape leading_shape(const char* name, const Tensor& tensor, int64_t size, const char* what) {
  Shape shape = shape_of(tensor);
  if (shape.empty() || shape.back() != size) {
    refuse(std::string(name) + " has shape " + describe(shape) + ", but its last axis must hold " +
           std::to_string(size) + " " + what);
  }
  shape.pop_back();
  return shape;
}

inline Shape extended(Shape shape, int64_t size) {
  shape.push_back(size);
  return shape;
}

inline int64_t count_of(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

inline Tensor packed(const Tensor& tensor) {
  return tensor.is_contiguous() ? tensor : Placement(tensor).copy_of(tensor);
}

inline OptionalTensor packed(const OptionalTensor& tensor) {
  return tensor ? OptionalTensor(packed(*tensor)) : std::nullopt;
}

template <class T>
const T* readable(const Tensor& tensor) {
  return static_cast<const T*>(tensor.const_data_ptr());
}

template <class T>
const T* readable(const OptionalTensor& tensor) {
  return tensor ? readable<T>(*tensor) : nullptr;
}

// Null for a tensor with no elements, which is how an unwanted output is held.
template <class T>
T* writable(const Tensor& tensor) {
  return tensor.numel() ? static_cast<T*>(tensor.mutable_data_ptr()) : nullptr;
}

// Calls body(T()) with the type that kernels compute in.
template <class Body>
void with_scalar(ScalarType type, const Body& body) {
  type == ScalarType::Double ? body(double()) : body(float());
}

}  // namespace shallow_ext
