#pragma once

#include <array>
#include <vector>

#include "schema/schema.h"

namespace replaydb {

// Notices doubles, such as times, that float32 is too coarse for, once for each field. Rounding an ordinary
// measurement is what users expect, and goes unremarked. One thread at a time.
class RoundingWatch {
 public:
  void see(const Leaf& leaf, ByteSpan doubles);
  // The warning about a field that was noticed since the last call, unless `declared` gives it its dtype.
  std::optional<std::string> take_warning(std::span<const Field> declared);

 private:
  struct Seen {
    std::array<double, 16> last{};  // the first elements of the last value
    bool noticed = false;
  };

  std::vector<Seen> leaves_;
  std::vector<std::pair<std::string, double>> unreported_;
};

}  // namespace replaydb
