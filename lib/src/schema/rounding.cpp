#include "schema/rounding.h"

#include <cmath>

#include "schema/infer.h"
#include "schema/names.h"

namespace replaydb {
namespace {

// From here on float32 skips whole numbers. Far above are only stand-ins for infinity.
bool loses_units(double value) {
  return std::abs(value) >= 0x1p24 && std::abs(value) < 0x1p63 && static_cast<float>(value) != value;
}

bool become_equal(double a, double b) {
  return std::abs(a - b) > 1e-3 && std::abs(a) < 0x1p24 && std::abs(b) < 0x1p24 &&
         static_cast<float>(a) == static_cast<float>(b);
}

}  // namespace

void RoundingWatch::see(const Leaf& leaf, ByteSpan doubles) {
  if (leaves_.size() <= leaf.index) leaves_.resize(leaf.index + 1);
  Seen& seen = leaves_[leaf.index];
  for (size_t i = 0; i < doubles.size() / sizeof(double) && !seen.noticed; ++i) {
    const auto value = load<double>(&doubles[i * sizeof(double)]);
    seen.noticed = loses_units(value) ||
                   (i < seen.last.size() && become_equal(std::exchange(seen.last[i], value), value));
    if (seen.noticed) unreported_.emplace_back(leaf.name(), value);
  }
}

std::optional<std::string> RoundingWatch::take_warning(std::span<const Field> declared) {
  while (!unreported_.empty()) {
    const auto [name, value] = std::move(unreported_.back());
    unreported_.pop_back();
    if (declares_dtype(declared, name)) continue;
    return fmt::format(
        "field {} is stored as float32, which rounds {} to {}; to keep such values, declare it as "
        "Field(dtype=\"float64\") in a new store",
        quote(plain_name(name)), value, static_cast<double>(static_cast<float>(value)));
  }
  return {};
}

}  // namespace replaydb
