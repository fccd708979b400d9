// PanelWidths for the reduction `Softmax`. Its tiles are never packed.
#pragma once

#include "cpu/rbf/sums.h"
#include "cpu/rbf/widths.h"

namespace shallow_ext::cpu {
namespace {

// What one item's softmax works with. Only `log_weights` is known before the sums are found.
template <class T>
struct Normalizer {
  Reduction reduction;
  const T* log_weights;
  const T *maxima, *sums, *expected;  // for each row
  T* grad_log_weights;
};

template <class T>
class SoftmaxWidths final : public PanelWidths<T> {
 public:
  SoftmaxWidths(const Pairs<T>& pairs, Tiling tiling, T scale, const Normalizer<T>& given,
                const PartialSums<T>& grad_log_weights)
      : Base(pairs, tiling, scale),
        given_(given),
        grad_log_weights_(grad_log_weights),
        per_center_(2, tiling.panel),
        logs_(kStripRows, tiling.tile_columns) {}

  // Spare lanes weigh nothing.
  void begin_panel(Range centers) override {
    Base::begin_panel(centers);
    for_spans<T>(centers.count, [&](auto span) SHALLOW_INLINE_LAMBDA {
      const V weight = given_.log_weights ? span.load(given_.log_weights + centers.begin) : V{};
      store(per_center_[kLogWeight] + span.at,
            lane_numbers<T>() < T(span.count) ? weight : splat(-kInfinity<T>));
      store(per_center_[kLogWeightGradient] + span.at, V{});
    });
  }

  // Replaces the distances by exp(l - maximum), and brings the rows' maxima and sums up to date.
  // Their earlier sums, and the `outputs` of their rows of `out`, shrink if a maximum rises.
  SHALLOW_INTERLEAVE void advance(int64_t rows, Range columns, Rows<T> tile, T* maxima, T* sums,
                                  Rows<T> out, int64_t outputs) const {
    V tops[kStripRows];
    find_logs(rows, columns, tile, tops);
    for (int64_t i = 0; i < rows; ++i) {
      if (lane_bits<T>(tops[i] > maxima[i])) {
        const V top = highest_lane<T>(tops[i]), shrink = Softmax::share<M>(splat(maxima[i]), top);
        maxima[i] = top[0], sums[i] *= shrink[0];
        for_spans<T>(outputs, [&](auto span) SHALLOW_INLINE_LAMBDA {
          span.store(out[i], shrink * span.load(out[i]));
        });
      }
    }
    V totals[kStripRows] = {};
    for (int64_t i = 0; i < rows; ++i) {
      const V maximum = splat(maxima[i]);
      const T* logs = logs_[i];
      T* shares = tile[i];
      V total{};
      for (int64_t j = 0; j < columns.count; j += kLanes<T>) {
        const V share = Softmax::share<M>(load(logs + j), maximum);
        store(shares + j, share);
        total += share;
      }
      totals[i] = total;
    }
    T found[kStripRows + kLanes<T>];
    store_sums<T, kStripRows>(totals, found);
    for (int64_t i = 0; i < rows; ++i) sums[i] += found[i];
  }

  void values(Range rows, Range columns, Rows<T> distances, Rows<T> out, bool) const override {
    V tops[kStripRows];
    find_logs(rows.count, columns, distances, tops);
    for_shares(rows, columns,
               [&](int64_t i, auto span, V p) SHALLOW_INLINE_LAMBDA { span.store(out[i], p); });
  }

  void differentiate(Range rows, Range columns, Rows<const T> grad, Rows<T> tile, Rows<T> values,
                     bool) override {
    V tops[kStripRows];
    find_logs(rows.count, columns, tile, tops);
    const V saturation = splat(Softmax::saturation<T>(given_.reduction));
    const T* expected = given_.expected + rows.begin;
    const Rows<T> logs = logs_;
    for_shares(rows, columns, [=](int64_t i, auto span, V p) SHALLOW_INLINE_LAMBDA {
      store(logs[i] + span.at,
            Softmax::gradient<M>(p, span.load(grad[i]), splat(expected[i]), saturation));
      if (values.data) store(values[i] + span.at, p);
    });
    find_coeffs(rows.count, columns, tile);
  }

  void end_panel(const Part& part, Range centers, T* grad_sigmas) const override {
    Base::end_panel(part, centers, grad_sigmas);
    if (T* grad = grad_log_weights_[part.row_part].data) {
      std::copy_n(per_center_[kLogWeightGradient], centers.count, grad + centers.begin);
    }
  }

 private:
  using Base = PanelWidths<T>;
  using M = Math<T>;
  using V = Vec<T>;
  enum { kLogWeight, kLogWeightGradient };

  // `tops` gets each row's highest l, lane by lane. Spare lanes of `distances` become 0.
  SHALLOW_NOINLINE SHALLOW_INTERLEAVE void find_logs(int64_t rows, Range columns, Rows<T> distances,
                                                     V* tops) const {
    const int64_t last = padded<T>(columns.count) - kLanes<T>;
    for (int64_t i = 0; last + kLanes<T> > columns.count && i < rows; ++i) {
      store(distances[i] + last, load_first(distances[i] + last, columns.count - last));
    }
    std::fill_n(tops, kStripRows, splat(-kInfinity<T>));
    const Rows<T> table = this->table_.at(0, columns.begin), logs = logs_;
    const T* log_weights = per_center_[kLogWeight] + columns.begin;
    with_radial(this->pairs_.radial, [&](auto radial) SHALLOW_INLINE_LAMBDA {
      for (int64_t j = 0; kDecays<decltype(radial)> && j < columns.count; j += kLanes<T>) {
        const auto width = Base::width_at(table, j, 1);
        const V log_weight = load(log_weights + j);
        for (int64_t i = 0; i < rows; ++i) {
          const V l =
              Softmax::term<decltype(radial), M>(load(distances[i] + j), width, log_weight).value;
          store(logs[i] + j, l);
          tops[i] = l > tops[i] ? l : tops[i];
        }
      }
    });
  }

  // Calls body(row, span, p).
  template <class Body>
  SHALLOW_NOINLINE SHALLOW_INTERLEAVE void for_shares(Range rows, Range columns,
                                                      const Body body) const {
    for (int64_t i = 0; i < rows.count; ++i) {
      const V maximum = splat(given_.maxima[rows.begin + i]);
      const T inverse = Softmax::inverse(given_.sums[rows.begin + i]), *logs = logs_[i];
      for_spans<T>(columns.count, [&](auto span) SHALLOW_INLINE_LAMBDA {
        body(i, span, Softmax::share<M>(load(logs + span.at), maximum) * inverse);
      });
    }
  }

  // From the gradients in l, which are in `logs_`.
  SHALLOW_NOINLINE SHALLOW_INTERLEAVE void find_coeffs(int64_t rows, Range columns, Rows<T> tile) {
    const Rows<T> table = this->table_.at(0, columns.begin), gradients = logs_;
    T* grad_log_weights = per_center_[kLogWeightGradient] + columns.begin;
    with_radial(this->pairs_.radial, [&](auto radial) SHALLOW_INLINE_LAMBDA {
      for (int64_t j = 0; kDecays<decltype(radial)> && j < columns.count; j += kLanes<T>) {
        const auto width = Base::width_at(table, j, this->scale_);
        V d_sigma{}, total{};
        for (int64_t i = 0; i < rows; ++i) {
          const auto point = Softmax::term<decltype(radial), M>(load(tile[i] + j), width, V{});
          const V gradient = load(gradients[i] + j);
          store(tile[i] + j, Softmax::chain<M>(gradient, point.grad_coeff));
          d_sigma += Softmax::chain<M>(gradient, point.d_sigma);
          total += gradient;
        }
        add_to(table[Base::kGradient] + j, d_sigma);
        add_to(grad_log_weights + j, total);
      }
    });
  }

  const Normalizer<T>& given_;
  const PartialSums<T>& grad_log_weights_;
  const Scratch<T> per_center_, logs_;
};

}  // namespace
}  // namespace shallow_ext::cpu
