// An RbfBatch, item by item, through the kernels for one item.
#pragma once

#include "cpu/rbf/rbf.h"
#include "cpu/rbf/rbf_linear.h"

namespace shallow_ext::cpu {
namespace {

// Null stays null.
template <class P>
P* of_item(P* array, int64_t item, int64_t size) {
  return array ? array + item * size : nullptr;
}

// Calls body(item, that item as a batch of its own, its points). Threads share the items if those
// are many, and otherwise each item's pairs.
template <class T, class Body>
void for_items(const RbfBatch<T>& batch, const Body& body) {
  const Pairs<T>& all = batch.pairs;
  const int64_t features = all.features, centers = all.num_centers;
  const auto take = [&](int64_t item) {
    RbfBatch<T> one = batch;
    one.pairs.sigmas = of_item(all.sigmas, item, centers * widths_per_center(all));
    one.pairs.distances = of_item(all.distances, item, all.rows * centers);
    one.log_weights = of_item(batch.log_weights, item, centers);
    one.weight = of_item(batch.weight, item, centers * batch.outputs);
    StoredTensors stored{};
    stored.x = {of_item(all.x, item, all.rows * features), features, 1, Storage::native};
    stored.centers = {of_item(all.centers, item, centers * features), features, 1, Storage::native};
    body(item, one, stored);
  };
  const double each =
      2000 + double(all.rows) * centers * (10 + features + batch.outputs) / kLanes<T>;
  const int64_t threads = threads_for(each * batch.items);
  if (batch.items < 4 * threads_for(each) && threads_for(each) > 1) {
    for (int64_t item = 0; item < batch.items; ++item) take(item);
    return;
  }
  for_pieces(threads, batch.items, ceil_div(batch.items, 8 * threads),
             [&](int64_t begin, int64_t end) {
               const OneThread alone;
               for (int64_t item = begin; item < end; ++item) take(item);
             });
}

// Finds each part's maxima and sums, and its share of the output layer if there is one.
template <class T>
class RunningSoftmax final : public ApplyOutputLayer<T> {
 public:
  RunningSoftmax(const RbfLinearForward<T>& args, const BlockSums<T>& out, const Sweep<T>& sweep,
                 Rows<T> maxima, Rows<T> sums)
      : ApplyOutputLayer<T>(args, out, sweep.partition.height(), sweep.tiling()),
        maxima_(maxima),
        sums_(sums) {}

  void take(const Strip<T>& strip) const override {
    this->args_.outputs ? ApplyOutputLayer<T>::take(strip) : activate(strip, {}, true);
  }

 private:
  void activate(const Strip<T>& strip, Rows<T> out, bool is_first) const override {
    const int64_t part = strip.part.center_part, row = strip.rows.begin;
    static_cast<const SoftmaxWidths<T>&>(strip.widths)
        .advance(strip.rows.count, strip.columns, strip.tile, maxima_[part] + row,
                 sums_[part] + row, out, is_first ? 0 : this->args_.outputs);
  }

  const Rows<T> maxima_, sums_;  // a row for each part of the centres
};

// Writes the item's maxima and sums, and its result unless that keeps the pairs.
template <class T>
void reduce_softmax(const RbfBatch<T>& one, const StoredTensors& stored, T* result, T* maxima,
                    T* sums) {
  const int64_t rows = one.pairs.rows, outputs = one.outputs;
  const Normalizer<T> normalizer{one.reduction, one.log_weights};
  const RbfLinearForward<T> layer{one.pairs, outputs, one.weight, nullptr,
                                  outputs ? result : nullptr};
  const Sweep<T> sweep(one.pairs, stored, outputs, false, &normalizer);
  const int64_t parts = sweep.partition.center_parts;
  const BlockSums<T> out(layer.out, {}, rows, outputs, parts, false);
  const Scratch<T> part_maxima(parts, rows), part_sums(parts, rows);
  std::fill_n(part_maxima.data, parts * part_maxima.pitch, Softmax::no_maximum<T>());
  clear<T>(part_sums, parts, part_sums.pitch);
  sweep.run([&] { return RunningSoftmax<T>(layer, out, sweep, part_maxima, part_sums); });

  for_pieces(threads_for(rows * parts * (20.0 + outputs)), rows, 1024,
             [&](int64_t begin, int64_t end) {
               const typename BlockSums<T>::Writer writer(out, 1, outputs);
               for (int64_t row = begin; row < end; ++row) {
                 const Softmax::Merged<T> merged(part_maxima.data + row, part_sums.data + row,
                                                 parts, part_sums.pitch);
                 maxima[row] = merged.maximum, sums[row] = T(merged.sum);
                 if (one.reduction == Reduction::logsumexp) result[row] = merged.logsumexp();
                 for (int64_t part = 0; outputs && part < parts; ++part) {
                   const T factor =
                       T(merged.shrink(part_maxima[part][row]) * Softmax::inverse(merged.sum));
                   T* const share = writer.open(part, {row, 1}, {0, outputs}).data;
                   for (int64_t c = 0; c < outputs; ++c) share[c] *= factor;
                 }
               }
             });
  out.combine();
}

template <class T>
void rbf_batch_forward(const RbfBatchForward<T>& args) {
  for_items(args.batch, [&](int64_t item, const RbfBatch<T>& one, const StoredTensors& stored) {
    const int64_t rows = one.pairs.rows;
    T *const out = of_item(args.out, item, rows * one.columns()),
             *const maxima = of_item(args.maxima, item, rows),
             *const sums = of_item(args.sums, item, rows);
    const Normalizer<T> normalizer{one.reduction, one.log_weights, maxima, sums};
    if (one.normalizes()) reduce_softmax(one, stored, out, maxima, sums);
    if (one.keeps_pairs()) {
      rbf_forward<T>({one.pairs, out, Storage::native}, stored,
                     one.normalizes() ? &normalizer : nullptr);
    } else if (!one.normalizes()) {
      rbf_linear_forward<T>({one.pairs, one.outputs, one.weight, nullptr, out}, stored);
    }
  });
}

// See Softmax.
template <class T>
void find_expected(const RbfBatch<T>& one, const StoredMatrix& grad, const T* out, T* expected) {
  const int64_t rows = one.pairs.rows, columns = one.columns(),
                run = std::min<int64_t>(columns, kSummedRun * kLanes<T>);
  const int64_t height = ceil_div(4096, columns);
  for_pieces(
      threads_for(rows * (10 + 0.5 * columns)), rows, height, [&](int64_t begin, int64_t end) {
        const BlockReader<T> reader(grad, end - begin, run);
        std::fill(expected + begin, expected + end, T(0));
        for_ranges({0, columns}, run, [&](Range these) {
          const Rows<const T> block = reader({begin, end - begin}, these);
          for (int64_t row = begin; row < end; ++row) {
            const T *incoming = block[row - begin],
                    *values = of_item(out, row, columns) + these.begin;
            Vec<T> sum{};
            for_spans<T>(these.count, [&](auto span) SHALLOW_INLINE_LAMBDA {
              sum += span.load(incoming) * span.load(values);
            });
            expected[row] += one.reduction == Reduction::logsumexp ? -*incoming : sum_lanes<T>(sum);
          }
        });
      });
}

template <class T>
void rbf_batch_backward(const RbfBatchBackward<T>& args) {
  for_items(args.batch, [&](int64_t item, const RbfBatch<T>& one, StoredTensors stored) {
    const Pairs<T>& pairs = one.pairs;
    const int64_t rows = pairs.rows, centers = pairs.num_centers;
    const PairGradients<T> grads{
        of_item(args.grads.x, item, rows * pairs.features),
        of_item(args.grads.centers, item, centers * pairs.features),
        of_item(args.grads.sigmas, item, centers * widths_per_center(pairs))};
    StoredMatrix& grad = stored.grad_out = {of_item(args.grad_out, item, args.item_stride),
                                            args.row_stride, args.column_stride, Storage::native};
    const Buffer<T> expected(one.normalizes() ? rows : 0);
    if (one.normalizes())
      find_expected<T>(one, grad, of_item(args.out, item, rows * one.columns()), expected);
    const Normalizer<T> normalizer{one.reduction,
                                   one.log_weights,
                                   of_item(args.maxima, item, rows),
                                   of_item(args.sums, item, rows),
                                   expected,
                                   of_item(args.grad_log_weights, item, centers)};
    const T zero = 0;
    if (one.reduction == Reduction::logsumexp) grad = {&zero, 0, 0, Storage::native};
    if (one.outputs) {
      T* const grad_weight = of_item(args.grad_weight, item, centers * one.outputs);
      rbf_linear_backward<T>({pairs, one.outputs, one.weight, nullptr, grads, grad_weight}, stored,
                             one.normalizes() ? &normalizer : nullptr);
    } else {
      rbf_backward<T>(
          {pairs, grad.data, grad.row_stride, grad.column_stride, Storage::native, grads}, stored,
          one.normalizes() ? &normalizer : nullptr);
    }
  });
}

}  // namespace
}  // namespace shallow_ext::cpu
