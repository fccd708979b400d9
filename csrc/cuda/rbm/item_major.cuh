// The weights as the row chain reads them.
#pragma once

#include "cuda/rbm/chain.cuh"

namespace shallow_ext::cuda {

template <class T>
struct ItemMajor {
  Parameters<const T> model;
  const T* weight_sums = nullptr;  // over all items, if asked for
  Scratch<T> memory;

  // Nothing is computed if `unwanted` points to true.
  ItemMajor(const Device& device, const Chain<T>& args, bool with_sums, const bool* unwanted);
};

}  // namespace shallow_ext::cuda
