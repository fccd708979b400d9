// Division by a number fixed before the launch, as a multiplication. A GPU has no integer divider,
// and what its substitute makes of a block's index no longer counts as uniform, which costs
// registers.
#pragma once

#include "common/portable.h"

namespace shallow_ext::cuda {

// Exact for a divisor and dividends below 2³¹.
class Divisor {
 public:
  explicit Divisor(int64_t value) : value_(unsigned(value)) {
    while ((int64_t(1) << (shift_ - 31)) < value) ++shift_;
    multiplier_ = unsigned((uint64_t(1) << shift_) / value + 1);
  }

  SHALLOW_INLINE unsigned value() const { return value_; }

  friend SHALLOW_INLINE unsigned operator/(unsigned dividend, const Divisor& divisor) {
    return unsigned(uint64_t(dividend) * divisor.multiplier_ >> divisor.shift_);
  }
  friend SHALLOW_INLINE unsigned operator%(unsigned dividend, const Divisor& divisor) {
    return dividend - dividend / divisor * divisor.value_;
  }

 private:
  unsigned value_, multiplier_, shift_ = 31;
};

}  // namespace shallow_ext::cuda
