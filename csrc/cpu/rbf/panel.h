// A panel finds the distances between some centres and the rows that pass by, and sums the
// gradients of both. There is one for each way of doing that, and one loop that drives them all.
#pragma once

#include "cpu/rbf/sums.h"

namespace shallow_ext::cpu {
namespace {

// Some rows of x, or some centres, and where their gradient goes.
template <class T>
struct Block {
  Rows<const T> points;
  int64_t count;
  Rows<T> grad;  // null if not wanted
  Scaled<T> put;
  int64_t first = 0;  // among all the rows or centres
};

// What a panel is asked to find.
struct PanelNeeds {
  int64_t features;
  bool distances, grad_x, grad_centers;  // the last is also for the gradient in a metric's A

  bool point_gradients() const { return grad_x || grad_centers; }

  template <class T>
  static PanelNeeds of(const Pairs<T>& pairs, const StoredTensors& stored, PairGradients<T> grads) {
    return {pairs.features, !pairs.distances, grads.x || stored.grad_x.data,
            grads.centers || stored.grad_centers.data ||
                (grads.sigmas && pairs.metric != Metric::isotropic)};
  }
};

// `columns` counts from the panel's first centre.
template <class T>
class Panel {
 public:
  virtual void begin_panel(const Block<T>& centers) = 0;
  virtual void begin_rows(const Block<T>& rows) = 0;
  // Fills the tile with squared distances.
  virtual void measure(Range columns, Rows<T> tile) = 0;
  // In the place of `measure`, if the tile holds them already.
  virtual void note_distances(Range, Rows<T>) {}
  // The spare lanes of `grad_coeffs` hold 0.
  virtual void add_gradients(Range columns, Rows<T> grad_coeffs) = 0;
  // These two complete the blocks' gradients, and are called only if those are wanted.
  virtual void end_rows() {}
  virtual void end_panel() {}
  // Writes the gradient in the metric's A, if it has one, to that of all the centres.
  virtual void write_metric_gradient(T*) const {}
};

struct Tile {
  const Part& part;
  Range rows, centers;
  Range columns;  // `centers`, counted from the panel's first
};

// One thread's way through its parts. The gradient coefficients are `scale` times too large.
template <class T>
class PanelLoop {
 public:
  PanelLoop(const Pairs<T>& pairs, const StoredTensors& stored, const PairSums<T>& sums,
            Tiling tiling, T scale)
      : tiling_(tiling),
        features_{0, pairs.features},
        unscale_(1 / scale),
        x_(stored.x, tiling.tile_rows, pairs.features),
        centers_(stored.centers, tiling.panel, pairs.features),
        grad_x_(sums.x, tiling.tile_rows, pairs.features),
        grad_centers_(sums.centers, tiling.panel, pairs.features) {}

  // `worker` has begin_panel(part, centers), take(tile) and end_panel(part, centers).
  template <class Worker>
  void run(const Part& part, Panel<T>& panel, Worker& worker) const {
    for_ranges(part.centers, tiling_.panel, [&](Range centers) {
      const Rows<T> grad_centers = grad_centers_.open(part.row_part, centers, features_);
      panel.begin_panel({centers_(centers, features_),
                         centers.count,
                         grad_centers,
                         {unscale_, false},
                         centers.begin});
      worker.begin_panel(part, centers);
      for_ranges(part.rows, tiling_.tile_rows, [&](Range rows) {
        stop_if_interrupted();
        const Rows<T> grad_x = grad_x_.open(part.center_part, rows, features_);
        const Scaled<T> put{unscale_, centers.begin != part.centers.begin};
        panel.begin_rows({x_(rows, features_), rows.count, grad_x, put, rows.begin});
        for_ranges({0, centers.count}, tiling_.tile_columns, [&](Range columns) {
          worker.take(Tile{part, rows, {centers.begin + columns.begin, columns.count}, columns});
        });
        if (grad_x.data) panel.end_rows();
        grad_x_.close(rows, features_);
      });
      if (grad_centers.data) panel.end_panel();
      grad_centers_.close(centers, features_);
      worker.end_panel(part, centers);
    });
  }

 private:
  const Tiling tiling_;
  const Range features_;
  const T unscale_;
  const BlockReader<T> x_, centers_;
  const typename BlockSums<T>::Writer grad_x_, grad_centers_;
};

}  // namespace
}  // namespace shallow_ext::cpu
