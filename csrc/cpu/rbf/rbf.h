// The rows × centres activations, and their backward pass.
#pragma once

#include "cpu/rbf/sweep.h"

namespace shallow_ext::cpu {
namespace {

template <class T>
struct WriteValues : Stage<T> {
  const RbfForward<T>& args;

  explicit WriteValues(const RbfForward<T>& args) : args(args) {}

  // Squared distances are their own values, so they go straight to the output. WhitenedPanel
  // cannot do that, since it writes whole vectors.
  bool distances_suffice() const {
    return args.pairs.radial == Radial::squared_distance && args.storage == Storage::native &&
           args.pairs.metric == Metric::isotropic;
  }

  Rows<T> place(const Tile& at, Rows<T> scratch) const override {
    const Rows<T> out{static_cast<T*>(args.out), args.pairs.num_centers};
    return distances_suffice() ? out.at(at.rows.begin, at.centers.begin) : scratch;
  }

  void take(const Strip<T>& strip) const override {
    if (distances_suffice()) return;
    const int64_t rows = strip.rows.count, columns = strip.centers.count;
    const int64_t pitch = args.pairs.num_centers,
                  first = strip.rows.begin * pitch + strip.centers.begin;
    if (args.storage == Storage::native) {
      const Rows<T> out{static_cast<T*>(args.out) + first, pitch};
      strip.widths.values(strip.rows, strip.columns, strip.tile, out, true);
    } else if constexpr (sizeof(T) == 4) {
      strip.widths.values(strip.rows, strip.columns, strip.tile, strip.tile);
      const Rows<uint16_t> out{static_cast<uint16_t*>(args.out) + first, pitch};
      narrow_block(strip.tile, rows, columns, args.storage, out);
    }
  }
};

template <class T>
void rbf_forward(const RbfForward<T>& args, const StoredTensors& stored,
                 const Normalizer<T>* normalizer) {
  Sweep<T>(args.pairs, stored, 0, false, normalizer).run([&] { return WriteValues<T>(args); });
}

template <class T>
struct ReadGradient : Stage<T> {
  BlockReader<T> grad;

  ReadGradient(const StoredMatrix& matrix, Tiling tiling)
      : grad(matrix, tiling.strip_rows(), tiling.tile_columns, tiling.packed) {}

  void take(const Strip<T>& strip) const override {
    strip.widths.differentiate(strip.rows, strip.columns, grad(strip.rows, strip.centers),
                               strip.tile, {}, grad.in_place());
  }
};

template <class T>
void rbf_backward(const RbfBackward<T>& args, const StoredTensors& stored,
                  const Normalizer<T>* normalizer) {
  const StoredMatrix grad{args.grad_out, args.row_stride, args.column_stride, args.storage};
  const Sweep<T> sweep(args.pairs, stored, 0, true, normalizer, args.grads);
  sweep.run([&] { return ReadGradient<T>(grad, sweep.tiling()); });
}

}  // namespace
}  // namespace shallow_ext::cpu
