// The visible units of a dense batch, for a block of rows and a run of items at a time.
#pragma once

#include "cpu/rbm/draw.h"
#include "cpu/rbm/rated.h"

namespace shallow_ext::cpu {
namespace {

template <class T, class Unit>
class DenseVisible {
 public:
  DenseVisible(const Chain<T, Unit>& args, Range rows, int64_t most_items)
      : args_(args),
        rows_(rows),
        values_(rows.count, most_items),
        packed_(args.masked ? rows.count : 0, most_items + 4 + kLanes<T>),
        rated_(rows.count) {}

  // What feeds the hidden units at the start.
  Rows<const T> given(Range items) const {
    if (!args_.masked) return v0(items);
    const Vec<T> marker = splat(args_.missing_as);
    for (int64_t i = 0; i < rows_.count; ++i) {
      const T* row = v0(items)[i];
      for_spans<T>(items.count, [&, to = values_[i]](auto span) SHALLOW_INLINE_LAMBDA {
        store(to + span.at, Unit::is_missing(span.load(row)) ? marker : span.load(row));
      });
    }
    return values_;
  }

  // Logits, which `draw` replaces by what feeds the hidden units next.
  Rows<T> values() const { return values_; }

  // Draws are numbered among the rated entries, so that they match those of the sparse chain.
  // `positions` counts those of each row before `items`, and is moved past them.
  void draw(int64_t step, Range items, const bool* complete, int64_t* positions) const {
    LayerDraw<T, Unit> draw(args_.noise, step, Layer::visible);
    for (int64_t i = 0; i < rows_.count; ++i) {
      // A draw starts at a multiple of 4, so it may begin with a few places that are not wanted.
      const int64_t lead = positions[i] % 4;
      T* units = complete[i] ? values_[i] : packed_[i];
      rated_[i] =
          complete[i] ? items.count : pack(v0(items)[i], items.count, values_[i], lead, units);
      draw.add(rows_.begin + i, positions[i] - lead, lead + rated_[i], units, nullptr, units);
    }
    draw.finish();
    for (int64_t i = 0; i < rows_.count; ++i) {
      if (!complete[i])
        unpack(v0(items)[i], items.count, packed_[i] + positions[i] % 4, values_[i]);
      positions[i] += rated_[i];
    }
  }

  void write_vk(Range items) const {
    for (int64_t i = 0; i < rows_.count; ++i) {
      const T *row = v0(items)[i], *drawn = values_[i];
      T* vk = args_.vk + (rows_.begin + i) * args_.visible + items.begin;
      for_spans<T>(items.count, [&](auto span) SHALLOW_INLINE_LAMBDA {
        const Vec<T> given = span.load(row), sample = span.load(drawn);
        span.store(vk, args_.masked ? (Unit::is_missing(given) ? given : sample) : sample);
      });
    }
  }

 private:
  Rows<const T> v0(Range items) const {
    return Rows<const T>{args_.v0.values, args_.visible}.at(rows_.begin, items.begin);
  }

  // Copies the entries of `from` that are rated in v0, after `lead` zeros, and returns their count.
  static int64_t pack(const T* v0, int64_t count, const T* from, int64_t lead, T* to) {
    std::fill_n(to, 4, T(0));
    int64_t at = lead;
    for_spans<T>(count, [&](auto span) SHALLOW_INLINE_LAMBDA {
      const uint32_t rated = rated_lanes<Unit>(span, v0);
      store(to + at, compress<T>(span.load(from), rated));
      at += __builtin_popcount(rated);
    });
    return at - lead;
  }

  // Spreads them out again, with missing_as between them.
  void unpack(const T* v0, int64_t count, const T* from, T* to) const {
    const Vec<T> marker = splat(args_.missing_as);
    for_spans<T>(count, [&](auto span) SHALLOW_INLINE_LAMBDA {
      const uint32_t rated = rated_lanes<Unit>(span, v0);
      store(to + span.at, Unit::is_missing(span.load(v0)) ? marker : expand<T>(load(from), rated));
      from += __builtin_popcount(rated);
    });
  }

  const Chain<T, Unit>& args_;
  const Range rows_;
  Scratch<T> values_, packed_;
  Buffer<int64_t> rated_;
};

}  // namespace
}  // namespace shallow_ext::cpu
