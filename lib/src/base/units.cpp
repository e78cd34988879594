#include "replaydb/units.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/fail.h"

namespace replaydb {
namespace {

bool is_digit_at(std::string_view text, size_t i) {
  return i < text.size() && text[i] >= '0' && text[i] <= '9';
}

// Returns the text in lower case and without separators. A comma must group three digits, since "1,5" may
// mean one and a half.
std::string normalise_quantity(std::string_view text) {
  std::string out;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool after_digit = i > 0 && is_digit_at(text, i - 1);
    const bool groups = after_digit && is_digit_at(text, i + 1) && is_digit_at(text, i + 2) &&
                        is_digit_at(text, i + 3) && !is_digit_at(text, i + 4);
    const bool between_digits = after_digit && is_digit_at(text, i + 1);
    if ((text[i] == ' ' && (groups || !between_digits)) || (text[i] == '_' && between_digits) ||
        (text[i] == ',' && groups)) {
      continue;
    }
    out += static_cast<char>(std::tolower(static_cast<unsigned char>(text[i])));
  }
  return out;
}

std::optional<double> take_number(std::string_view& text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || !std::isfinite(number) || std::signbit(number)) return {};
  text.remove_prefix(end - text.data());
  return number;
}

std::optional<double> size_unit(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "bytes") return 1;
  const size_t index = std::string_view("kmgtp").find(unit.front());
  const std::string_view rest = unit.substr(1);
  if (index == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "i" || rest == "ib"))
    return {};
  return std::pow(rest == "b" ? 1000.0 : 1024.0, index + 1);
}

std::optional<double> duration_unit(std::string_view unit) {
  if (unit == "ms") return 1e-3;
  if (unit.size() > 1 && unit.ends_with('s')) unit.remove_suffix(1);
  if (unit == "s" || unit == "sec" || unit == "second") return 1;
  if (unit == "m" || unit == "min" || unit == "minute") return 60;
  if (unit == "h" || unit == "hr" || unit == "hour") return 3600;
  if (unit == "d" || unit == "day") return 86400;
  if (unit == "w" || unit == "week") return 7 * 86400;
  return {};
}

}  // namespace

uint64_t parse_size(std::string_view text) {
  const std::string clean = normalise_quantity(text);
  std::string_view rest = clean;
  const auto number = take_number(rest);
  const auto unit = size_unit(rest);
  require(number && unit && *number * *unit < 0x1p62, "{} is not a size; write it like 4096, 64MiB or 2 GB",
          quote(text));
  return std::llround(*number * *unit);
}

uint64_t parse_count(std::string_view text) {
  const std::string clean = normalise_quantity(text);
  std::string_view rest = clean;
  const auto number = take_number(rest);
  const double unit = rest.empty()                 ? 1
                      : rest == "k"                ? 1e3
                      : rest == "m"                ? 1e6
                      : rest == "g" || rest == "b" ? 1e9
                                                   : NAN;
  const double count = number.value_or(NAN) * unit;
  require(count <= 0x1p53 && std::abs(count - std::round(count)) <= count * 1e-15,
          "{} is not a whole count; write it like 1000000, 1e6 or 1M", quote(text));
  return std::llround(count);
}

uint64_t parse_capacity(std::string_view text) {
  return normalise_quantity(text) == "unlimited" ? kUnlimited : parse_count(text);
}

double parse_duration(std::string_view text) {
  const std::string clean = normalise_quantity(text);
  std::string_view rest = clean;
  double seconds = 0;
  bool first = true;
  do {
    const auto number = take_number(rest);
    const std::string_view name = rest.substr(0, rest.find_first_of("0123456789."));
    const auto unit = first && rest.empty() ? 1.0 : duration_unit(name);
    require(number && unit, "{} is not a duration; write it like 90s, 30m, 2h or 7d", quote(text));
    seconds += *number * *unit;
    rest.remove_prefix(name.size());
    first = false;
  } while (!rest.empty());
  return seconds;
}

std::string format_size(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1023.95; ++unit) value /= 1024;
  return fmt::format("{:.1f} {}iB", value, "KMGTPE"[unit]);
}

}  // namespace replaydb
