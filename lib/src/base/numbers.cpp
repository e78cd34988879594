#include "base/numbers.h"

#include <cmath>
#include <cstdlib>
#include <limits>

#include "base/fail.h"
#include "replaydb/units.h"

namespace replaydb {

int64_t parse_index(std::string_view text) {
  const bool negative = text.starts_with('-');
  const uint64_t count = parse_count(text.substr(negative ? 1 : 0));
  if (count > std::numeric_limits<int64_t>::max()) {
    throw std::invalid_argument(fmt::format("'{}' is too large", text));
  }
  return negative ? -static_cast<int64_t>(count) : static_cast<int64_t>(count);
}

double parse_real(std::string_view text) {
  std::string digits(text);
  std::erase(digits, '_');
  char* end = nullptr;
  const double value = std::strtod(digits.c_str(), &end);
  if (!digits.empty() && *end == '\0' && !std::isnan(value)) return value;
  try {
    return static_cast<double>(parse_index(text));
  } catch (const std::invalid_argument&) {
    throw std::invalid_argument(fmt::format("expected a number such as -20.5 or 1e3, got '{}'", text));
  }
}

}  // namespace replaydb
