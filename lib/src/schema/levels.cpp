#include "schema/levels.h"

#include <array>

namespace replaydb {
namespace {

// Ordinary floats fail within the first few values, so the first run is short.
constexpr size_t kFirstRun = 32;
constexpr size_t kLongestRun = 2048;

bool narrows_as(Levels levels, ByteSpan floats, size_t item, Bytes& bytes) {
  std::array<std::byte, kLongestRun * sizeof(double)> widened;  // NOLINT: only a run is set and read
  const size_t count = floats.size() / item;
  for (size_t at = 0, run = kFirstRun; at < count; at += run, run = kLongestRun) {
    run = std::min(run, count - at);
    if (bytes.size() < at + run) bytes.resize(at == 0 ? run : count);
    kernels().nearest_levels(&floats[at * item], &bytes[at], run, item, levels);
    kernels().levels_to_floats(&bytes[at], widened.data(), run, item, levels);
    if (std::memcmp(widened.data(), &floats[at * item], run * item) != 0) return false;
  }
  bytes.resize(count);
  return true;
}

}  // namespace

Levels narrow_to_levels(ByteSpan floats, size_t item, Bytes& bytes) {
  for (const Levels levels : {Levels::divided, Levels::multiplied, Levels::whole}) {
    if (narrows_as(levels, floats, item, bytes)) return levels;
  }
  return Levels::none;
}

}  // namespace replaydb
