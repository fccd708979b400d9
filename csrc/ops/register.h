// Registers every operator for one device.
//
// A Backend lives for one call. It has:
//   Backend(const Tensor& on_device)
//   void run(const Args&)              for each argument struct in common/, float and double
//   static bool may_skip(RbfBatch)     whether it would try to skip far pairs
//   bool kReadsHiddenMajor             whether the RBM's arguments may be `hidden_major`
#pragma once

#include "ops/learning.h"
#include "ops/rbf_batch.h"
#include "ops/sampling.h"
#include "ops/unit_chain.h"

namespace shallow_ext {

template <class Backend, class Library>
void register_operators(Library& m) {
  m.impl("rbf", TORCH_BOX(&RbfOps<Backend>::rbf));
  m.impl("rbf_backward", TORCH_BOX(&RbfOps<Backend>::rbf_backward));
  m.impl("squared_distances", TORCH_BOX(&RbfOps<Backend>::squared_distances));
  m.impl("squared_distances_backward", TORCH_BOX(&RbfOps<Backend>::squared_distances_backward));
  m.impl("rbf_linear", TORCH_BOX(&RbfOps<Backend>::rbf_linear));
  m.impl("rbf_linear_backward", TORCH_BOX(&RbfOps<Backend>::rbf_linear_backward));
  m.impl("rbf_batch", TORCH_BOX(&RbfBatchOps<Backend>::forward));
  m.impl("rbf_batch_backward", TORCH_BOX(&RbfBatchOps<Backend>::backward));
  m.impl("rbf_linear_directional", TORCH_BOX(&RbfBatchOps<Backend>::directional));
  m.impl("gibbs", TORCH_BOX(&SamplingOps<Backend>::gibbs));
  m.impl("sample_hidden", TORCH_BOX(&SamplingOps<Backend>::sample_hidden));
  m.impl("sample_visible", TORCH_BOX(&SamplingOps<Backend>::sample_visible));
  m.impl("unit_chain", TORCH_BOX(&unit_chain<Backend>));
  m.impl("catch_up", TORCH_BOX(&LearningOps<Backend>::catch_up));
  m.impl("contrastive_update", TORCH_BOX(&LearningOps<Backend>::contrastive_update));
}

}  // namespace shallow_ext
