// The loop over all pairs that every RBF kernel shares: distances, then the kernel's own stage,
// then, in a backward pass, the gradients in x and in the centres.
#pragma once

#include "common/rbf/nearby/bounds.h"
#include "cpu/rbf/method.h"
#include "cpu/rbf/pairwise_panel.h"
#include "cpu/rbf/product_panel.h"
#include "cpu/rbf/softmax.h"
#include "cpu/rbf/tall_panel.h"
#include "cpu/rbf/whitened_panel.h"

namespace shallow_ext::cpu {
namespace {

// A few rows of a tile. `tile` holds their squared distances; a backward stage leaves gradient
// coefficients there.
template <class T>
struct Strip : Tile {
  Rows<T> tile;
  PanelWidths<T>& widths;
};

// What an operator does between the distances and the gradients.
template <class T>
class Stage {
 public:
  virtual void begin_panel(Range) const {}
  // Where the distances of a tile should go.
  virtual Rows<T> place(const Tile&, Rows<T> scratch) const { return scratch; }
  virtual void take(const Strip<T>&) const = 0;
  virtual void end_panel(const Part&, Range) const {}
};

template <class T>
class Sweep {
 public:
  const PanelNeeds needs;
  const Partition partition;

  // `outputs` is the width of a fused output layer, or 0. Without a `normalizer`, the reduction is
  // `Sum`.
  Sweep(const Pairs<T>& pairs, const StoredTensors& stored, int64_t outputs, bool backward,
        const Normalizer<T>* normalizer, const PairGradients<T>& grads = {})
      : needs(PanelNeeds::of(pairs, stored, grads)),
        partition(pairs, outputs, backward, needs.grad_x || ((outputs || normalizer) && !backward)),
        pairs_(pairs),
        stored_(stored),
        outputs_(outputs),
        normalizer_(normalizer),
        grads_(grads),
        // The gradient of a squared distance does not depend on the distance.
        ignores_distances_(backward && pairs.radial == Radial::squared_distance),
        scale_(backward ? coeff_scale_of(pairs) : 1),
        method_(choose_method()),
        tiling_(choose_tiling()),
        kept_coeffs_(method_ == Method::by_features ? pairs.rows : 0, pairs.num_centers) {}

  Tiling tiling() const { return tiling_; }
  // Whether any gradient but an output layer's is wanted.
  bool differentiates() const {
    return needs.point_gradients() || grads_.sigmas ||
           (normalizer_ && normalizer_->grad_log_weights);
  }

  // `make_stage()` is called once on each thread.
  template <class MakeStage>
  void run(const MakeStage& make_stage) const {
    // The points' gradients may be left to gradients_by_features.
    const bool later = kept_coeffs_.data;
    const PairSums<T> sums(pairs_, later ? StoredTensors{} : stored_,
                           later ? PairGradients<T>{nullptr, nullptr, grads_.sigmas} : grads_,
                           partition, tiling_,
                           normalizer_ ? normalizer_->grad_log_weights : nullptr);
    run_workers(partition.threads, partition.count(),
                [&](TaskQueue& queue) { work(queue, sums, make_stage()); });
    sums.combine();
    if (later) gradients_by_features();
  }

 private:
  using Writer = typename BlockSums<T>::Writer;

  struct Worker {
    const Sweep& sweep;
    const PairSums<T>& sums;
    const Stage<T>& stage;
    Panel<T>& panel;
    PanelWidths<T>& widths;
    Scratch<T> scratch;

    void begin_panel(const Part&, Range centers) {
      widths.begin_panel(centers);
      stage.begin_panel(centers);
    }

    void take(const Tile& at) {
      const Rows<T> tile = stage.place(at, scratch);
      sweep.fill_distances(panel, at, tile);
      for_ranges(at.rows, sweep.tiling_.strip_rows(), [&](Range rows) {
        stage.take({{at.part, rows, at.centers, at.columns},
                    tile.at(rows.begin - at.rows.begin, 0),
                    widths});
      });
      if (const Rows<T> kept = sweep.kept_coeffs_.at(at.rows.begin, at.centers.begin); kept.data) {
        copy_padded<T>(tile, at.rows.count, at.centers.count, kept);
      } else if (sweep.needs.point_gradients()) {
        panel.add_gradients(at.columns, tile);
      }
    }

    void end_panel(const Part& part, Range centers) const {
      T* const grad_sigmas = sums.sigmas[part.row_part].data;
      widths.end_panel(part, centers,
                       sweep.pairs_.metric == Metric::isotropic ? grad_sigmas : nullptr);
      if (grad_sigmas) panel.write_metric_gradient(grad_sigmas);
      stage.end_panel(part, centers);
    }
  };

  Method choose_method() {
    if (pairs_.metric != Metric::isotropic) return Method::direct;
    // All passes of a softmax must find the same bits, so all choose as a forward pass does, and
    // where each may skip other pairs, the sizes have no say.
    if (normalizer_ && pairs_.features <= kNearFeatures) return Method::direct;
    const PanelNeeds asked =
        normalizer_ && needs.distances ? PanelNeeds{pairs_.features, true, false, false} : needs;
    if (product_form_pays(pairs_, asked) && origin_.emplace(pairs_, stored_).suits())
      return Method::product;
    const Method method = exact_method(pairs_, asked, partition);
    return normalizer_ && method == Method::tall ? Method::direct : method;
  }

  Tiling choose_tiling() const {
    const int64_t per_center = pairs_.features + outputs_ + 1 + widths_per_center(pairs_);
    if (method_ == Method::direct) return DirectPanel<T>::tiling(per_center, partition);
    if (method_ == Method::tall) return TallPanel<T>::tiling(per_center, partition);
    if (method_ == Method::product) return ProductPanel<T>::tiling(partition);
    return PairwisePanel<T>::tiling(partition, !normalizer_);
  }

  SHALLOW_NOINLINE void work(TaskQueue& queue, const PairSums<T>& sums,
                             const Stage<T>& stage) const {
    const auto with_both = [&](Panel<T>& panel, PanelWidths<T>&& widths) SHALLOW_NOINLINE {
      const PanelLoop<T> loop(pairs_, stored_, sums, tiling_, scale_);
      Worker worker{*this, sums,   stage,
                    panel, widths, {tiling_.tile_rows, tiling_.tile_columns, tiling_.packed}};
      for (int64_t task; queue.take(task);) loop.run(partition[task], panel, worker);
    };
    const auto with = [&](Panel<T>&& panel) {
      if (!normalizer_) return with_both(panel, PanelWidths<T>(pairs_, tiling_, scale_));
      with_both(panel, SoftmaxWidths<T>(pairs_, tiling_, scale_, *normalizer_, sums.log_weights));
    };
    if (pairs_.metric == Metric::diagonal)
      return with(WhitenedPanel<T, Diagonal>(needs, tiling_, pairs_.sigmas));
    if (pairs_.metric == Metric::triangular)
      return with(WhitenedPanel<T, Triangular>(needs, tiling_, pairs_.sigmas));
    if (method_ == Method::direct) return with(DirectPanel<T>(needs, tiling_));
    if (method_ == Method::tall) return with(TallPanel<T>(needs, tiling_));
    if (method_ == Method::product) return with(ProductPanel<T>(needs, tiling_, origin_->data()));
    with(PairwisePanel<T>(needs, tiling_));
  }

  void fill_distances(Panel<T>& panel, const Tile& at, Rows<T> tile) const {
    if (pairs_.distances) {
      read_block<T>({pairs_.distances, pairs_.num_centers, 1, Storage::native}, at.rows, at.centers,
                    tile);
      panel.note_distances(at.columns, tile);
    } else if (!ignores_distances_ || method_ == Method::product) {
      panel.measure(at.columns, tile);
    }
  }

  // Each slice of the gradients has one writer, so no thread needs a copy of them.
  void gradients_by_features() const {
    const Range rows{0, pairs_.rows}, centers{0, pairs_.num_centers};
    const int64_t features = pairs_.features;
    const int64_t slices = round_up(ceil_div(features, 4096 / sizeof(T)), partition.threads);
    const int64_t width = padded<T>(ceil_div(features, slices));
    const Scaled<T> put{1 / scale_, false};
    const BlockSums<T> x_sums(grads_.x, stored_.grad_x, rows.count, features, 1, true);
    const BlockSums<T> center_sums(grads_.centers, stored_.grad_centers, centers.count, features, 1,
                                   true);
    run_workers(partition.threads, ceil_div(features, width), [&](TaskQueue& queue) {
      const BlockReader<T> x(stored_.x, rows.count, width);
      const BlockReader<T> center_points(stored_.centers, centers.count, width);
      const Writer grad_x(x_sums, rows.count, width),
          grad_centers(center_sums, centers.count, width);
      for (int64_t task; queue.take(task);) {
        const Range slice{task * width, std::min(width, features - task * width)};
        both_gradients<T>({x(rows, slice), rows.count, grad_x.open(0, rows, slice), put},
                          {center_points(centers, slice), centers.count,
                           grad_centers.open(0, centers, slice), put},
                          kept_coeffs_, slice.count);
        grad_x.close(rows, slice);
        grad_centers.close(centers, slice);
      }
    });
  }

  const Pairs<T>& pairs_;
  const StoredTensors& stored_;
  const int64_t outputs_;
  const Normalizer<T>* const normalizer_;
  const PairGradients<T> grads_;
  const bool ignores_distances_;
  const T scale_;
  std::optional<Origin<T>> origin_;
  const Method method_;
  const Tiling tiling_;
  const Scratch<T> kept_coeffs_;
};

}  // namespace
}  // namespace shallow_ext::cpu
