#include "base/fail.h"

namespace replaydb {

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 400;
  std::string out = "'";
  for (const char c : text.substr(0, kLongest)) {
    const auto byte = static_cast<unsigned char>(c);
    out += byte < 0x20 || byte == 0x7f ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return out + (text.size() > kLongest ? "...'" : "'");
}

}  // namespace replaydb
