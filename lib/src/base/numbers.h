#pragma once

#include <cstdint>
#include <string_view>

// Parses signed numbers as people type them on a command line. The parsers throw std::invalid_argument, and
// any thread may call them.
namespace replaydb {

int64_t parse_index(std::string_view text);  // a count that may be negative
double parse_real(std::string_view text);

}  // namespace replaydb
