// All the pairs of one item of an RbfBatch.
#pragma once

#include "cpu/rbf/items.h"
#include "cpu/rbf/rbf.h"
#include "cpu/rbf/rbf_linear.h"

namespace shallow_ext::cpu {
namespace {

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
void forward_item(const RbfBatchForward<T>& job) {
  const RbfBatch<T>& one = job.batch;
  const StoredTensors stored = points_of(one.pairs);
  const Normalizer<T> normalizer{one.reduction, one.log_weights, job.maxima, job.sums};
  if (one.normalizes()) reduce_softmax(one, stored, job.out, job.maxima, job.sums);
  if (one.keeps_pairs()) {
    rbf_forward<T>({one.pairs, job.out, Storage::native}, stored,
                   one.normalizes() ? &normalizer : nullptr);
  } else if (!one.normalizes()) {
    rbf_linear_forward<T>({one.pairs, one.outputs, one.weight, job.bias, job.out}, stored);
  }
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
            const T *incoming = block[row - begin], *values = out + row * columns + these.begin;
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
void backward_item(const RbfBatchBackward<T>& job) {
  const RbfBatch<T>& one = job.batch;
  StoredTensors stored = points_of(one.pairs);
  StoredMatrix& grad =
      stored.grad_out = {job.grad_out, job.row_stride, job.column_stride, Storage::native};
  const Buffer<T> expected(one.normalizes() ? one.pairs.rows : 0);
  if (one.normalizes()) find_expected<T>(one, grad, job.out, expected);
  const Normalizer<T> normalizer{one.reduction, one.log_weights, job.maxima,
                                 job.sums,      expected,        job.grad_log_weights};
  const T zero = 0;
  if (one.reduction == Reduction::logsumexp) grad = {&zero, 0, 0, Storage::native};
  if (one.outputs) {
    rbf_linear_backward<T>(
        {one.pairs, one.outputs, one.weight, nullptr, job.grads, job.grad_weight}, stored,
        one.normalizes() ? &normalizer : nullptr);
  } else {
    rbf_backward<T>(
        {one.pairs, grad.data, grad.row_stride, grad.column_stride, Storage::native, job.grads},
        stored, one.normalizes() ? &normalizer : nullptr);
  }
}

}  // namespace
}  // namespace shallow_ext::cpu
