// Chooses among the Gibbs chains for binary units. All draw the same samples.
#pragma once

#include "cpu/rbm/dense_chain.h"
#include "cpu/rbm/sparse_chain.h"
#include "cpu/rbm/unit_chain.h"

namespace shallow_ext::cpu {
namespace {

// The share of a dense batch that is rated, from a sample of its vectors.
template <class Unit, class T>
double rated_share(const Batch<T>& batch) {
  constexpr int kSample = 128;
  if (batch.entries <= kSample * kLanes<T>) {
    return double(count_rated<Unit>(batch.values, batch.entries)) / batch.entries;
  }
  int64_t rated = 0;
  for (uint64_t i = 1; i <= kSample; ++i) {
    const int64_t at = (i * 0x9E3779B97F4A7C15u >> 16) % (batch.entries - kLanes<T> + 1);
    rated += count_rated<Unit>(batch.values + at, kLanes<T>);
  }
  return double(rated) / (kSample * kLanes<T>);
}

// The rated share from which the dense chain is quicker, fitted to measurements.
template <class T, class Unit>
double dense_from(const Chain<T, Unit>& args) {
  const double rows = args.v0.rows, vectors = double(args.hidden) / kLanes<T>;
  // The sparse chain reads a row of W for each entry, which costs more once W outgrows the cache.
  const bool large = args.visible * args.hidden * sizeof(T) > (8 << 20);
  const double for_weights =
      (large ? 0.5 : 1) * (kVectorBytes == 64 ? 0.24 : 0.42) * vectors / (vectors + 2);
  // With no steps, its sum over all of W is as much as one row's whole product.
  if (args.steps == 0) return (0.08 + for_weights) * (1 - 1 / rows);
  // Few rows leave the product waiting on W, and tiny ones leave the sparse chain nothing to save.
  return 0.08 + for_weights * ((args.steps < 3 ? 1 : 1.25) + 2 / rows) -
         12.0 / args.visible / (vectors + 2);
}

template <class T, class Unit>
bool dense_pays(const Chain<T, Unit>& args, double share) {
  if (args.v0.is_compressed() || args.model.is_conditional()) return false;
  // The sparse chain must first copy such a W. All of it, or a column in 16, costs this share of
  // the dense one.
  const bool transposes = args.hidden_major && !gathering_pays(args, 8 * share * args.v0.entries);
  const double saved = transposes ? 36.0 / ((args.v0.rows + 4) * (2 * args.steps + 1)) : 0;
  return saved >= 1 || share >= (1 - saved) * dense_from(args);
}

// Whether the steps repay copies of W. It does not depend on the threads, so neither do the sums.
template <class T, class Unit>
bool keeping_pays(const Chain<T, Unit>& args) {
  return args.steps >= 5 && args.v0.rows * args.steps >= 400 && args.v0.rows >= 8 &&
         args.visible * args.hidden * sizeof(T) <= (16 << 20);
}

template <class T, class Unit>
bool keeping_logits(const Chain<T, Unit>& args) {
  if (args.masked && any_too_high<Unit>(args.v0.values, args.v0.entries)) return false;
  const Scratch<T> copy(args.hidden_major ? args.visible : 0, args.hidden, true);
  if (copy.data)
    transpose_on_threads<T>({args.model.W, args.visible}, args.hidden, args.visible, copy);
  UnitChain<T> job{Visible::binary, args.visible, 1, args.hidden, args.v0};
  job.W = copy.data ? copy.data : args.model.W, job.a = args.model.a, job.b = args.model.b;
  job.noise = args.noise, job.steps = args.steps;
  job.masked = args.masked, job.missing_as = args.missing_as;
  job.vk = args.vk, job.ph0 = args.ph0, job.phk = args.phk;
  unit_chain(job);
  return true;
}

template <class T, class Unit>
bool chain(const Chain<T, Unit>& args) {
  const double share = args.masked && !args.v0.is_compressed() ? rated_share<Unit>(args.v0) : 1;
  if (dense_pays(args, share)) {
    return keeping_pays(args) ? keeping_logits(args) : DenseChain<T, Unit>(args).run();
  }
  const double rated = share * args.v0.entries;
  if (args.hidden_major) {
    return sparse_chain(args, ItemMajorCopy<T, Unit>(args, rated).weights(), rated);
  }
  const Parameters<const T>& model = args.model;
  return sparse_chain<T>(args, {{model.W, args.hidden}, {model.U, args.hidden}, model.b, nullptr},
                         rated);
}

}  // namespace
}  // namespace shallow_ext::cpu
