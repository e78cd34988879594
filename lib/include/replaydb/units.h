#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Parses and formats quantities as people type them. The parsers throw std::invalid_argument, quoting the
// text. Any thread may call these functions.
namespace replaydb {

// The capacity of a store that keeps any number of steps.
inline constexpr uint64_t kUnlimited = UINT64_MAX;

// "4096", "10GB" (10^10), "10 GiB", "512m". A single letter is binary, as in Docker and the JVM.
uint64_t parse_size(std::string_view text);

// "1000000", "1e6", "1M", "1_000_000", "1,000,000", "2.5k".
uint64_t parse_count(std::string_view text);

// A count, or "unlimited", which gives kUnlimited.
uint64_t parse_capacity(std::string_view text);

// Seconds, from "90", "500ms", "1.5s", "30m", "2h", "7d" or "1h30m".
double parse_duration(std::string_view text);

// "1.5 GiB".
std::string format_size(uint64_t bytes);

}  // namespace replaydb
