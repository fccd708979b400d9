// Copying compressed rows. torch's indexing goes entry by entry, and takes several times as long.
#include <tuple>

#include "cpu/runtime.h"
#include "ops/rbm_tensors.h"

namespace shallow_ext::cpu {
namespace {

// The tensors of a table. Its offsets are checked as they are used, so that a few rows cost little.
class Table {
 public:
  const Placement placement;
  const int64_t rows, entries;

  Table(const Tensor& values, const Tensor& offsets, const Tensor& items)
      : placement(values),
        rows(std::max<int64_t>(offsets.numel() - 1, 0)),
        entries(values.numel()),
        values_(packed(values)),
        offsets_(packed(offsets)),
        items_(packed(items)) {
    require_float32_or_64("values", placement);
    placement.require("values", values, "itself", {entries});
    placement.as(ScalarType::Int).require("items", items, "values", {entries});
    placement.as(ScalarType::Long).require("offsets", offsets, "values", {rows + 1});
  }

  template <class T>
  Batch<T> batch() const {
    return {rows, entries, readable<T>(values_), readable<int64_t>(offsets_),
            readable<int32_t>(items_)};
  }

 private:
  const Tensor values_, offsets_, items_;
};

template <class T>
int64_t checked_count(const Batch<T>& table, int64_t row) {
  if (row < 0 || row >= table.rows) {
    refuse("rows holds " + std::to_string(row) + ", but must be from 0 to " +
           std::to_string(table.rows - 1));
  }
  const int64_t first = table.offsets[row], last = table.offsets[row + 1];
  if (first < 0 || last < first || last > table.entries) {
    refuse("offsets must rise, and stay within the " + std::to_string(table.entries) + " values");
  }
  return last - first;
}

template <class T>
T* fresh(const Tensor& tensor) {
  prefer_huge_pages(writable<T>(tensor), tensor.numel() * sizeof(T));
  return writable<T>(tensor);
}

// Calls body(row) for rows that together write this many numbers.
template <class Body>
void for_rows(int64_t rows, int64_t numbers, const Body& body) {
  if (rows == 0 || numbers == 0) return;
  const int64_t threads = threads_for(0.25 * numbers);
  for_pieces(threads, rows, ceil_div(rows, threads), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

std::tuple<Tensor, Tensor, Tensor> select_rows(Tensor values, Tensor offsets, Tensor items,
                                               Tensor rows) {
  const Table given(values, offsets, items);
  const Placement longs = given.placement.as(ScalarType::Long);
  const int64_t count = rows.numel();
  longs.require("rows", rows, "values", {count});
  rows = packed(rows);
  const int64_t* chosen = readable<int64_t>(rows);
  offsets = longs.empty({count + 1});
  int64_t* starts = writable<int64_t>(offsets);
  with_scalar(given.placement.type, [&](auto zero) {
    using T = decltype(zero);
    const Batch<T> table = given.batch<T>();
    starts[0] = 0;
    for (int64_t n = 0; n < count; ++n) starts[n + 1] = starts[n] + checked_count(table, chosen[n]);
    values = given.placement.empty({starts[count]});
    items = longs.as(ScalarType::Int).empty({starts[count]});
    T* to_values = fresh<T>(values);
    int32_t* to_items = fresh<int32_t>(items);
    for_rows(count, 2 * starts[count], [&](int64_t n) {
      const int64_t first = table.offsets[chosen[n]], length = starts[n + 1] - starts[n];
      std::copy_n(table.values + first, length, to_values + starts[n]);
      std::copy_n(table.items + first, length, to_items + starts[n]);
    });
  });
  return {values, offsets, items};
}

Tensor dense_rows(Tensor values, Tensor offsets, Tensor items, int64_t columns) {
  const Table given(values, offsets, items);
  if (columns < 0 || columns > kLargest<int32_t>) refuse("columns must be from 0 to 2^31 - 1");
  require_items_below(packed(items), columns);
  const Tensor dense = given.placement.empty({given.rows, columns});
  with_scalar(given.placement.type, [&](auto zero) {
    using T = decltype(zero);
    const Batch<T> table = given.batch<T>();
    for (int64_t row = 0; row < table.rows; ++row) checked_count(table, row);
    T* out = fresh<T>(dense);
    // The C library copies with wider vectors than this file may fill with.
    constexpr int64_t kRun = 1024;
    T unrated[kRun];
    std::fill_n(unrated, kRun, T(-1));
    for_rows(table.rows, dense.numel(), [&](int64_t row) {
      T* line = out + row * columns;
      for (int64_t at = 0; at < columns; at += kRun) {
        std::copy_n(unrated, std::min(kRun, columns - at), line + at);
      }
      for (int64_t n = table.offsets[row]; n < table.offsets[row + 1]; ++n) {
        line[table.items[n]] = table.values[n];
      }
    });
  });
  return dense;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(shallow_ext, CPU, m) {
  m.impl("select_rows", TORCH_BOX(&select_rows));
  m.impl("dense_rows", TORCH_BOX(&dense_rows));
}

}  // namespace shallow_ext::cpu
