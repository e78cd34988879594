#pragma once

#include <cfloat>

#include "format/records.h"
#include "priority/power.h"

namespace replaydb {

// Turns priorities into masses, (priority + eps) ** alpha, and back. It is plain data, which any thread may
// read.
struct PriorityScale : PrioritySettings {
  // Throws std::invalid_argument unless all the priorities are valid.
  void check(std::span<const double> priorities) const {
    double most = 0;
    for (const double priority : priorities) {
      require(priority >= 0 && std::isfinite(priority), "a priority must be finite and not negative, got {}",
              priority);
      most = std::max(most, priority);
    }
    require(std::pow(most + eps, alpha) <= FLT_MAX, "priority {} is too large: its mass must fit float32",
            most);
  }

  [[nodiscard]] float mass(double priority) const {
    const double mass = power(priority + eps, alpha);
    return mass == 0 ? 0 : static_cast<float>(std::max<double>(mass, FLT_MIN));
  }

  [[nodiscard]] double priority(float mass) const {
    return alpha == 0 ? 1 : std::max(0.0, std::pow(mass, 1 / alpha) - eps);
  }
};

// A handle's `wanted` settings apply until the store has its own.
inline std::optional<PriorityScale> priority_scale(const Root& root,
                                                   const std::optional<PrioritySettings>& wanted) {
  const auto& settings = root.priorities ? root.priorities : wanted;
  return settings ? std::optional(PriorityScale{*settings}) : std::nullopt;
}

}  // namespace replaydb
