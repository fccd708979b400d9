// Connects the CPU kernels to torch.
#ifdef __linux__
#include <sys/mman.h>
#endif

#include <cstdio>
#include <thread>

#include "common/rbf/nearby/bounds.h"
#include "cpu/kernels.h"
#include "cpu/runtime.h"
#include "ops/register.h"

namespace shallow_ext::cpu {

int64_t available_threads() { return torch::stable::get_num_threads(); }

void run_on_threads(int64_t threads, void (*work)(const void*, int64_t), const void* context) {
  const bool may_stop = signal_role() != SignalRole::ignore;
  const std::thread::id caller = std::this_thread::get_id();
  alignas(64) std::atomic<int64_t> busy{threads};
  torch::stable::parallel_for(0, threads, 1, [&](int64_t begin, int64_t end) {
    std::optional<ScopedSignalRole> helping;
    if (may_stop && std::this_thread::get_id() != caller) helping.emplace(SignalRole::follow);
    for (int64_t thread = begin; thread < end; ++thread) work(context, thread);
    busy -= end - begin;
    if (signal_role() == SignalRole::poll) poll_while_busy(busy);
  });
}

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr int64_t kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage) return;
  const int64_t address = reinterpret_cast<intptr_t>(data);
  const int64_t begin = round_up(address, kHugePage), end = (address + bytes) & -kHugePage;
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);  // only advice: may fail
#endif
}

namespace {

template <class T>
const Kernels<T>& kernels() {
  if constexpr (sizeof(T) == 4) {
    return active_kernels().float32;
  } else {
    return active_kernels().float64;
  }
}

template <class T>
void refuse_stars(const T* values, int64_t count) {
  const T* star = std::find_if(values, values + count, [](T value) { return value > 1; });
  if (star == values + count) return;
  char text[32];
  std::snprintf(text, sizeof text, "%g", double(*star));
  refuse("v holds " + std::string(text) +
         ", but visible values must be 1 (liked), 0 (not liked), a probability, or negative (not "
         "rated); binarise star ratings first");
}

// With more or fewer than two axes, `tensor` is contiguous.
StoredMatrix as_matrix(const Tensor& tensor, const PairTensors& in) {
  const bool matrix = tensor.dim() == 2;
  return {tensor.const_data_ptr(), matrix ? tensor.stride(0) : tensor.size(tensor.dim() - 1),
          matrix ? tensor.stride(1) : 1, in.storage()};
}

struct Backend {
  static constexpr bool kReadsHiddenMajor = true;
  explicit Backend(const Tensor&) {}

  static bool may_skip(const RbfBatch<float>& batch) {
    return shallow_ext::may_skip(batch, repays_sampling(batch.pairs));
  }

  template <class T>
  void run(const RbfForward<T>& args, const StoredTensors& stored) {
    const int64_t size = args.storage == Storage::native ? sizeof(T) : 2;
    prefer_huge_pages(args.out, args.pairs.rows * args.pairs.num_centers * size);
    kernels<T>().rbf_forward(args, stored);
  }
  template <class T>
  void run(const RbfBackward<T>& args, const StoredTensors& stored) {
    kernels<T>().rbf_backward(args, stored);
  }
  template <class T>
  void run(const RbfDirectional<T>& args, const StoredTensors& stored) {
    if (args.derivative) {
      prefer_huge_pages(args.derivative, args.pairs.rows * args.pairs.num_centers * sizeof(T));
    }
    kernels<T>().rbf_directional(args, stored);
  }
  template <class T>
  void run(const RbfLinearForward<T>& args, const StoredTensors& stored) {
    kernels<T>().rbf_linear_forward(args, stored);
  }
  template <class T>
  void run(const RbfLinearBackward<T>& args, const StoredTensors& stored) {
    kernels<T>().rbf_linear_backward(args, stored);
  }
  template <class T>
  void run(const RbfBatchForward<T>& args) {
    const RbfBatch<T>& batch = args.batch;
    prefer_huge_pages(args.out, batch.items * batch.pairs.rows * batch.columns() * sizeof(T));
    kernels<T>().rbf_batch_forward(args);
  }
  template <class T>
  void run(const RbfBatchBackward<T>& args) {
    kernels<T>().rbf_batch_backward(args);
  }
  template <class T>
  void run(const RbfLinearDirectional<T>& args) {
    kernels<T>().rbf_linear_directional(args);
  }
  template <class T>
  void run(const Chain<T>& args) {
    if (args.vk) prefer_huge_pages(args.vk, args.v0.entries * sizeof(T));
    if (!kernels<T>().chain(args)) refuse_stars(args.v0.values, args.v0.entries);
  }
  template <class T>
  void run(const UnitChain<T>& args) {
    kernels<T>().unit_chain(args);
  }
  template <class T>
  void run(const VisibleDraw<T>& args) {
    prefer_huge_pages(args.probabilities, args.rows * args.visible * sizeof(T));
    prefer_huge_pages(args.sample, args.rows * args.visible * sizeof(T));
    kernels<T>().draw_visible(args);
  }
  // An update that has begun is finished, or it would leave the parameters half moved.
  template <class T>
  void run(const CatchUp<T>& args) {
    const ScopedSignalRole whole(SignalRole::ignore);
    kernels<T>().catch_up(args);
  }
  template <class T>
  void run(const Update<T>& args) {
    const ScopedSignalRole whole(SignalRole::ignore);
    kernels<T>().update(args);
  }
};

// torch's own transposing copy of a large W would take a tenth of an epoch.
void copy_transposed(Tensor target, Tensor source) {
  const Placement placement(source);
  require_float32_or_64("source", placement);
  require_matrix("source", source, "(rows, columns)");
  placement.require("target", target, "source", {source.size(1), source.size(0)});
  if (!target.is_contiguous()) refuse("target must be contiguous");
  if (target.numel() == 0) return;
  source = packed(source);
  const ScopedSignalRole whole(SignalRole::ignore);
  with_scalar(placement.type, [&](auto zero) {
    using T = decltype(zero);
    prefer_huge_pages(writable<T>(target), target.numel() * sizeof(T));
    kernels<T>().transpose(readable<T>(source), source.size(0), source.size(1),
                           writable<T>(target));
  });
}

// A dense batch of at least one row, and a number for each of its hidden units.
struct PhaseTensors {
  Tensor v, h;

  PhaseTensors(const RbmShape& model, const char* v_name, const Tensor& visible, const char* h_name,
               const Tensor& hidden)
      : v(packed(visible)), h(packed(hidden)) {
    require_matrix(v_name, v, "(rows, visible units)");
    model.placement.require(v_name, v, "W", {std::max<int64_t>(v.size(0), 1), model.visible});
    model.placement.require(h_name, h, "W", {v.size(0), model.hidden});
  }

  template <class T>
  Phase<T> phase() const {
    return {v.size(0), readable<T>(v), readable<T>(h)};
  }
};

template <class T>
void run_update(const DenseUpdate<T>& args) {
  if (kernels<T>().dense_update(args)) return;
  for (const Phase<T>& phase : {args.positive, args.negative}) {
    refuse_stars(phase.v, phase.rows * args.visible);
  }
}

void dense_update(Tensor v0, Tensor vk, Tensor ph0, Tensor phk, std::optional<double> missing_as,
                  double rate, std::vector<Tensor> targets) {
  const std::vector<Tensor> no_velocities;
  const OptimizerTensors state(targets, no_velocities, std::nullopt, 0, 0, 0, true);
  const RbmShape& model = state.model;
  if (targets.size() != 3) refuse("targets must be [W, a, b]");
  const PhaseTensors positive(model, "v0", v0, "ph0", ph0), negative(model, "vk", vk, "phk", phk);
  const ScopedSignalRole whole(SignalRole::ignore);
  with_scalar(model.placement.type, [&](auto zero) {
    using T = decltype(zero);
    run_update<T>({model.visible, model.hidden, state.optimizer<T>().model, positive.phase<T>(),
                   negative.phase<T>(), missing_as.has_value(), T(missing_as.value_or(0)), T(rate),
                   state.hidden_major});
  });
}

// The positive phase of an update, with `grad` for the probabilities.
std::tuple<Tensor, Tensor> hidden_logits_backward(Tensor grad, Tensor v, Tensor W,
                                                  std::optional<double> missing_as) {
  const RbmShape model(W);
  const PhaseTensors batch(model, "v", v, "grad", grad);
  const Tensor grad_W = model.placement.empty({model.hidden, model.visible});
  const Tensor grad_a = model.placement.empty({model.hidden});
  with_scalar(model.placement.type, [&](auto zero) {
    using T = decltype(zero);
    prefer_huge_pages(writable<T>(grad_W), W.numel() * sizeof(T));
    run_update<T>({model.visible,
                   model.hidden,
                   {writable<T>(grad_W), writable<T>(grad_a), nullptr, nullptr},
                   batch.phase<T>(),
                   {},
                   missing_as.has_value(),
                   T(missing_as.value_or(0)),
                   1,
                   true,
                   true});
  });
  return {grad_W, grad_a};
}

}  // namespace
}  // namespace shallow_ext::cpu

// The CPU kernels read the points as they lie, and convert in a fraction of the time that a call
// into torch takes.
template <>
struct shallow_ext::RbfBridge<shallow_ext::cpu::Backend> {
  static Tensor converted(const Tensor& tensor, const Placement& from, const Placement& to) {
    const Tensor source = packed(tensor), out = to.empty(shape_of(tensor));
    const int64_t count = tensor.numel();
    if (to.type == ScalarType::Float) {
      cpu::active_kernels().widen(readable<uint16_t>(source), count, storage_of(from.type),
                                  writable<float>(out));
    } else {
      cpu::active_kernels().narrow(readable<float>(source), count, storage_of(to.type),
                                   writable<uint16_t>(out));
    }
    return out;
  }

  static const Placement& large_results(const PairTensors& in) { return in.given; }

  static Tensor large_input(const PairTensors&, const Tensor& tensor) {
    return tensor.dim() == 2 ? tensor : packed(tensor);
  }

  template <class Args>
  static void run(const PairTensors& in, const Args& args, LargeTensors large = {}) {
    const Tensor x = large_input(in, in.x);
    cpu::StoredTensors stored{};
    stored.x = cpu::as_matrix(x, in);
    stored.centers = cpu::as_matrix(in.centers, in);
    if (large.grad_out) stored.grad_out = cpu::as_matrix(*large.grad_out, in);
    if (in.storage() != Storage::native) {
      const auto halves = [&](const Tensor& tensor) {
        return cpu::HalfArray{writable<uint16_t>(tensor), in.storage()};
      };
      if (large.out) stored.out = halves(*large.out);
      if (large.grads) stored.grad_x = halves(large.grads->x);
      if (large.grads) stored.grad_centers = halves(large.grads->centers);
    }
    cpu::Backend(x).run(args, stored);
  }
};

namespace shallow_ext::cpu {
namespace {

std::tuple<Tensor, Tensor, Tensor, Tensor> rbf_directional(Tensor grad, Tensor x, Tensor centers,
                                                           Tensor sigmas, StringHandle kernel,
                                                           OptionalTensor tangent_x,
                                                           OptionalTensor tangent_centers,
                                                           OptionalTensor tangent_sigmas,
                                                           OptionalTensor more_x, int64_t wanted) {
  using Bridge = RbfBridge<Backend>;
  const PairTensors in(Bridge::converted, x, centers, sigmas, radial_named(kernel));
  grad = in.per_pair("grad", grad);
  if (tangent_x) tangent_x = in.input("move_x", *tangent_x, shape_of(x));
  if (tangent_centers)
    tangent_centers = in.input("move_centers", *tangent_centers, shape_of(centers));
  if (tangent_sigmas) tangent_sigmas = in.input("move_sigmas", *tangent_sigmas, shape_of(sigmas));
  const int64_t more = more_x && more_x->dim() ? more_x->size(0) : 0;
  if (more_x) {
    if (more < 1 || more >= kMostTangents) {
      refuse("more_x must stack 1 to " + std::to_string(kMostTangents - 1) + " tangents of x");
    }
    Shape stacked = shape_of(x);
    stacked.insert(stacked.begin(), more);
    more_x = in.input("more_x", *more_x, stacked);
  }
  const GradientTensors grads(in, Bridge::large_results(in), wanted, !in.empty());
  const Tensor derivative =
      gradient(in.computed, Wanted(wanted).fourth, extended(in.leading, in.num_centers), true);
  if (!in.empty() && Wanted(wanted).any()) {
    with_scalar(in.computed.type, [&](auto zero) {
      using T = decltype(zero);
      RbfDirectional<T> args{in.pairs<T>(),
                             as_matrix(grad, in),
                             int(1 + more),
                             {readable<T>(tangent_x)},
                             readable<T>(tangent_centers),
                             readable<T>(tangent_sigmas),
                             grads.pointers<T>(),
                             writable<T>(derivative),
                             in.features};
      for (int i = 0; i < more; ++i) args.tangent_x[1 + i] = readable<T>(more_x) + i * x.numel();
      Bridge::run(in, args, {&grads});
    });
  }
  return grads.narrowed(in, derivative);
}

void add_gram(Tensor gram, Tensor features) {
  require_matrix("features", features, "(rows, columns)");
  const int64_t rows = features.size(0), columns = features.size(1);
  const Placement doubles = Placement(features).as(ScalarType::Double);
  doubles.require("features", features, "the kernel");
  doubles.require("gram", gram, "features", {columns, columns});
  if (!gram.is_contiguous()) refuse("gram must be contiguous");
  features = packed(features);
  if (!rows || !columns) return;
  active_kernels().add_gram(readable<double>(features), rows, columns, writable<double>(gram));
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(shallow_ext, CPU, m) {
  register_operators<Backend>(m);
  m.impl("rbf_directional", TORCH_BOX(&rbf_directional));
  m.impl("add_gram", TORCH_BOX(&add_gram));
  m.impl("hidden_logits", TORCH_BOX(&SamplingOps<Backend>::hidden_logits));
  m.impl("hidden_logits_backward", TORCH_BOX(&hidden_logits_backward));
  m.impl("copy_transposed", TORCH_BOX(&copy_transposed));
  m.impl("dense_update", TORCH_BOX(&dense_update));
}

}  // namespace shallow_ext::cpu
