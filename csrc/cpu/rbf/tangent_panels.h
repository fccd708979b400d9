// The two terms of common/rbf/directional.h each have the form of a first gradient. So each tangent
// gets a DirectPanel of its own, and a tile of coefficients to go with it.
#pragma once

#include "cpu/rbf/direct_panel.h"

namespace shallow_ext::cpu {
namespace {

// The dot products among one row's tangents of x.
template <class T>
using Overlaps = T[kMostTangents][kMostTangents];

// A tile is a stack of `2 * tangents` layers, each of `tile_rows`. Layer 0 is for the points, and
// layer i for the i-th tangent.
template <class T>
class TangentPanels final : public Panel<T> {
 public:
  TangentPanels(const RbfDirectional<T>& args, PanelNeeds needs, Tiling tiling)
      : args_(args),
        features_(needs.features),
        tile_rows_(tiling.tile_rows),
        still_(1, features_),
        overlaps_(tile_rows_) {
    for (int i = 0; i <= args.tangents; ++i) panels_[i].emplace(needs, tiling);
    clear<T>(still_, 1, features_);
  }

  Rows<T> layer(Rows<T> tile, int index) const { return tile.at(index * tile_rows_, 0); }
  const Overlaps<T>* overlaps() const { return overlaps_; }

  void begin_panel(const Block<T>& centers) override {
    panels_[0]->begin_panel(centers);
    for (int i = 1; i <= args_.tangents; ++i) {
      panels_[i]->begin_panel(
          tangent_of(centers, i == 1 ? args_.tangent_centers : nullptr, features_));
    }
  }

  void begin_rows(const Block<T>& rows) override {
    panels_[0]->begin_rows(rows);
    for (int second = 0; second < args_.tangents; ++second) {
      const Block<T> b = tangent_of(rows, args_.tangent_x[second], args_.tangent_pitch);
      panels_[second + 1]->begin_rows(b);
      for (int first = 0; first < second; ++first) {
        const Rows<const T> a =
            tangent_of(rows, args_.tangent_x[first], args_.tangent_pitch).points;
        for (int64_t i = 0; i < rows.count; ++i) {
          overlaps_[i][first][second] =
              T(std::inner_product(a[i], a[i] + features_, b.points[i], 0.0));
        }
      }
    }
  }

  void measure(Range columns, Rows<T> tile) override { panels_[0]->measure(columns, tile); }

  // (x - c)·(y - d) for each tangent. Where the centres vary, the last layers get the overlaps of
  // the first tangent with the others.
  void project(Range columns, Rows<T> tile) const {
    const DirectPanel<T>&points = *panels_[0], &first = *panels_[1];
    args_.tangent_centers ? points.template project<true>(first, columns, layer(tile, 1))
                          : points.template project<false>(first, columns, layer(tile, 1));
    for (int i = 2; i <= args_.tangents; ++i) {
      points.template project<false>(*panels_[i], columns, layer(tile, i));
      if (args_.tangent_centers)
        first.template project<false>(*panels_[i], columns, layer(tile, args_.tangents + i - 1));
    }
  }

  void add_gradients(Range columns, Rows<T> tile) override {
    for (int i = 0; i <= args_.tangents; ++i) panels_[i]->add_gradients(columns, layer(tile, i));
  }
  void end_rows() override {
    for (int i = 0; i <= args_.tangents; ++i) panels_[i]->end_rows();
  }
  void end_panel() override {
    for (int i = 0; i <= args_.tangents; ++i) panels_[i]->end_panel();
  }

 private:
  // Its gradient is added to that of the points.
  Block<T> tangent_of(Block<T> block, const T* given, int64_t pitch) const {
    block.points =
        given ? Rows<const T>{given + block.first * pitch, pitch} : Rows<const T>{still_.data, 0};
    block.put.add = true;
    return block;
  }

  const RbfDirectional<T>& args_;
  const int64_t features_, tile_rows_;
  const Scratch<T> still_;  // a row of zeros, for the points that have no tangent
  const Buffer<Overlaps<T>> overlaps_;
  std::optional<DirectPanel<T>> panels_[1 + kMostTangents];
};

}  // namespace
}  // namespace shallow_ext::cpu
