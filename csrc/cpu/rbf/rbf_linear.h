// Activations and output layer in one pass, a strip at a time, so that rows × centres is never
// held.
#pragma once

#include "cpu/rbf/sweep.h"

namespace shallow_ext::cpu {
namespace {

template <class T>
class ApplyOutputLayer : public Stage<T> {
 public:
  ApplyOutputLayer(const RbfLinearForward<T>& args, const BlockSums<T>& out, int64_t rows,
                   Tiling tiling)
      : args_(args),
        out_(out, tiling.strip_rows(), args.outputs),
        by_center_(transposing_pays<T>(rows, args.outputs, tiling.tile_columns) ? tiling.panel : 0,
                   args.outputs) {}

  void begin_panel(Range centers) const override {
    if (!by_center_.data) return;
    transpose<T>(weight().at(0, centers.begin), args_.outputs, centers.count, by_center_);
  }

  void take(const Strip<T>& strip) const override {
    const int64_t rows = strip.rows.count, columns = strip.columns.count, outputs = args_.outputs;
    const Rows<T> out = out_.open(strip.part.center_part, strip.rows, {0, outputs});
    const Rows<const T> bias{strip.part.center_part ? nullptr : args_.bias, 0};
    const bool is_first = strip.centers.begin == strip.part.centers.begin;
    const Rows<const T> start = is_first ? bias : out;
    activate(strip, out, is_first);
    if (by_center_.data) {
      multiply<Term::product, T>(by_rows(strip.tile), by_center_.at(strip.columns.begin, 0), out,
                                 rows, outputs, columns, start);
    } else {
      dot<Term::product, T>(strip.tile, weight().at(0, strip.centers.begin), out, rows, outputs,
                            columns, start);
    }
    out_.close(strip.rows, {0, outputs});
  }

 protected:
  // Turns the strip's distances into activations. Unless `is_first`, `out` holds earlier sums.
  virtual void activate(const Strip<T>& strip, Rows<T>, bool) const {
    strip.widths.values(strip.rows, strip.columns, strip.tile, strip.tile);
  }

  Rows<const T> weight() const { return {args_.weight, args_.pairs.num_centers}; }

  const RbfLinearForward<T>& args_;
  const typename BlockSums<T>::Writer out_;
  Scratch<T> by_center_;  // the panel's weights transposed, if lanes are to hold outputs
};

template <class T>
void rbf_linear_forward(const RbfLinearForward<T>& args, const StoredTensors& stored) {
  const Sweep<T> sweep(args.pairs, stored, args.outputs, false, nullptr);
  const BlockSums<T> out(args.out, stored.out, args.pairs.rows, args.outputs,
                         sweep.partition.center_parts,
                         sweep.tiling().tile_columns >= args.pairs.num_centers);
  sweep.run(
      [&] { return ApplyOutputLayer<T>(args, out, sweep.partition.height(), sweep.tiling()); });
  out.combine();
}

template <class T>
class DifferentiateOutputLayer : public Stage<T> {
 public:
  DifferentiateOutputLayer(const RbfLinearBackward<T>& args, const StoredMatrix& grad_out,
                           const PartialSums<T>& grad_weight, const Sweep<T>& sweep)
      : args_(args),
        grad_out_(grad_out, sweep.tiling().strip_rows(), args.outputs),
        grad_weight_(grad_weight),
        differentiates_(sweep.differentiates()),
        copies_(sweep.partition.height() > 4 * kStripRows),
        weights_(copies_ ? args.outputs : 0, sweep.tiling().panel),
        weight_sums_(copies_ && args.grad_weight ? args.outputs : 0, sweep.tiling().panel),
        strip_(sweep.tiling().strip_rows(), sweep.tiling().tile_columns, sweep.tiling().packed) {}

  void begin_panel(Range centers) const override {
    if (copies_)
      copy_padded<T>(weight().at(0, centers.begin), args_.outputs, centers.count, weights_);
  }

  void take(const Strip<T>& strip) const override {
    const int64_t rows = strip.rows.count, columns = strip.columns.count, outputs = args_.outputs;
    const Rows<const T> grad_out = grad_out_(strip.rows, {0, outputs});
    if (differentiates_) {
      const Rows<const T> weights =
          copies_ ? weights_.at(0, strip.columns.begin) : weight().at(0, strip.centers.begin);
      // The strip holds the gradient of the activations, and then the activations.
      multiply<Term::product, T>(by_rows(grad_out), weights, strip_, rows, columns, outputs);
      strip.widths.differentiate(strip.rows, strip.columns, strip_, strip.tile, strip_);
    } else {
      strip.widths.values(strip.rows, strip.columns, strip.tile, strip_);
    }
    if (!args_.grad_weight) return;
    const Rows<T> sums = copies_ ? weight_sums_.at(0, strip.columns.begin)
                                 : grad_weight_[strip.part.row_part].at(0, strip.centers.begin);
    multiply<Term::product, T>(by_columns(grad_out), strip_, sums, outputs, columns, rows,
                               strip.rows.begin == strip.part.rows.begin ? Rows<T>{} : sums);
  }

  void end_panel(const Part& part, Range centers) const override {
    if (!weight_sums_.data) return;
    const Rows<T> grad = grad_weight_[part.row_part].at(0, centers.begin);
    for (int64_t c = 0; c < args_.outputs; ++c)
      std::copy_n(weight_sums_[c], centers.count, grad[c]);
  }

 private:
  Rows<const T> weight() const { return {args_.weight, args_.pairs.num_centers}; }

  const RbfLinearBackward<T>& args_;
  const BlockReader<T> grad_out_;
  const PartialSums<T>& grad_weight_;
  const bool differentiates_;
  const bool copies_;  // many rows repay aligned copies of the panel's weights and of their sums
  Scratch<T> weights_, weight_sums_, strip_;
};

template <class T>
void rbf_linear_backward(const RbfLinearBackward<T>& args, const StoredTensors& stored,
                         const Normalizer<T>* normalizer) {
  const Sweep<T> sweep(args.pairs, stored, args.outputs, true, normalizer, args.grads);
  const PartialSums<T> grad_weight(args.grad_weight, args.outputs, args.pairs.num_centers,
                                   sweep.partition.row_parts);
  sweep.run([&] { return DifferentiateOutputLayer<T>(args, stored.grad_out, grad_weight, sweep); });
  grad_weight.combine();
}

}  // namespace
}  // namespace shallow_ext::cpu
