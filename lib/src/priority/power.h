#pragma once

#include <cmath>

namespace replaydb {

// Approximates std::pow to within 2e-6, for a result that is kept as float32. Single precision takes half the
// time, and the bounds below keep it from overflowing or losing more digits.
inline double power(double base, double exponent) {
  if (base >= 1e-12 && base <= 1e12 && std::abs(exponent) <= 1)
    return std::pow(static_cast<float>(base), static_cast<float>(exponent));
  return std::pow(base, exponent);
}

}  // namespace replaydb
