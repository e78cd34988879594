#pragma once

#include <cmath>

namespace replaydb {

// std::pow for a result that is kept as float32, to within 2e-6 of it. In single precision it takes half the
// time, and these bounds keep that from overflowing or losing more digits.
inline double power(double base, double exponent) {
  if (base >= 1e-12 && base <= 1e12 && std::abs(exponent) <= 1)
    return std::pow(static_cast<float>(base), static_cast<float>(exponent));
  return std::pow(base, exponent);
}

}  // namespace replaydb
