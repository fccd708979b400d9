// Views of row-major matrices, and copies between them.
#pragma once

#include "cpu/simd/vector.h"

namespace shallow_ext::cpu {
namespace {

struct Range {
  int64_t begin, count;
  int64_t end() const { return begin + count; }
};

// Calls body(piece) for consecutive pieces of at most `most`.
template <class Body>
SHALLOW_INLINE void for_ranges(Range whole, int64_t most, const Body& body) {
  for (int64_t at = whole.begin; at < whole.end(); at += most) {
    body(Range{at, std::min(most, whole.end() - at)});
  }
}

template <class T>
struct Rows {
  T* data;
  int64_t pitch;

  SHALLOW_INLINE T* operator[](int64_t row) const { return data + row * pitch; }
  // Null stays null, so that an unwanted output can be passed along like any other.
  SHALLOW_INLINE Rows at(int64_t row, int64_t column) const {
    return {data ? data + row * pitch + column : nullptr, pitch};
  }
  SHALLOW_INLINE operator Rows<const T>() const { return {data, pitch}; }
};

// Keeps T from being deduced from a view, so that a writable view converts to a read-only one.
template <class T>
using ReadRows = Rows<const typename std::common_type<T>::type>;

// An uninitialised matrix whose rows are aligned and padded to whole vectors. If `packed`, they
// follow each other with no gaps instead, and only the last is padded.
template <class T>
class Scratch : public Rows<T> {
 public:
  Scratch(int64_t rows, int64_t columns, bool packed = false)
      : Rows<T>{nullptr, packed ? columns : row_pitch<T>(columns)},
        memory_(padded<T>(rows * this->pitch)) {
    this->data = memory_;
  }

 private:
  Buffer<T> memory_;
};

template <class T>
void clear(Rows<T> to, int64_t rows, int64_t columns) {
  if (!to.data) return;
  if (to.pitch == columns) {
    std::memset(to.data, 0, rows * columns * sizeof(T));
  } else {
    for (int64_t row = 0; row < rows; ++row) std::memset(to[row], 0, columns * sizeof(T));
  }
}

// Fills the rest of each row's last vector with zeros.
template <class T>
void copy_padded(ReadRows<T> from, int64_t rows, int64_t columns, Rows<T> to) {
  for (int64_t row = 0; row < rows; ++row) {
    for_spans<T>(columns, [&](auto span) SHALLOW_INLINE_LAMBDA {
      store(to[row] + span.at, span.load(from[row]));
    });
  }
}

template <class T>
void add_scaled(ReadRows<T> from, int64_t rows, int64_t columns, T factor, Rows<T> to) {
  for (int64_t row = 0; row < rows; ++row) {
    for_spans<T>(columns, [&](auto span) SHALLOW_INLINE_LAMBDA {
      span.add_to(to[row], factor * span.load(from[row]));
    });
  }
}

}  // namespace
}  // namespace shallow_ext::cpu
