#include "codec/patch.h"

#include <array>

#include "codec/tile.h"

namespace replaydb {
namespace {

// A run is a u16 header and then the new bytes. The header's low 4 bits count the new bytes, and its other
// bits count the unchanged bytes before them.
constexpr size_t kRunHeaderBytes = 2;
constexpr unsigned kLengthBits = 4;
constexpr size_t kLongestRun = (1 << kLengthBits) - 1;
constexpr size_t kLongestSkip = UINT16_MAX >> kLengthBits;
// Runs are copied as one vector of this size wherever there is room, which spares a branch on their length.
constexpr size_t kVectorBytes = 16;

// The run starts at bit 0 of `changed`. It ends before three unchanged bytes, which would cost more than a
// new header.
size_t run_length(uint64_t changed) {
  const int until_gap = std::countr_one(changed | changed >> 1 | changed >> 2);
  return std::bit_width(changed & ((uint64_t{1} << std::min<size_t>(until_gap, kLongestRun)) - 1));
}

}  // namespace

std::optional<size_t> make_patch(ByteSpan frame, ByteSpan key, std::span<std::byte> out) {
  std::array<uint64_t, kTileBytes / 64 + 1> changed;  // NOLINT: only the frame's words are set and read
  const size_t words = (frame.size() + 63) / 64;
  kernels().mark_differences(frame.data(), key.data(), changed.data(), frame.size());
  changed[words] = 0;
  size_t size = 0;
  size_t done = 0;
  for (size_t word = 0; word < words; ++word) {
    for (uint64_t left = changed[word]; left != 0;) {
      const size_t start = 64 * word + std::countr_zero(left);
      const auto ahead = static_cast<__uint128_t>(changed[word + 1]) << 64 | left;
      const size_t length = run_length(static_cast<uint64_t>(ahead >> (start % 64)));
      for (; start - done > kLongestSkip; done += kLongestSkip, size += kRunHeaderBytes) {
        if (size + kRunHeaderBytes > out.size()) return {};
        save(&out[size], static_cast<uint16_t>(kLongestSkip << kLengthBits));
      }
      if (size + kRunHeaderBytes + length > out.size()) return {};
      save(&out[size], static_cast<uint16_t>((start - done) << kLengthBits | length));
      size += kRunHeaderBytes;
      if (size + kVectorBytes <= out.size() && start + kVectorBytes <= frame.size()) {
        std::memcpy(&out[size], &frame[start], kVectorBytes);
      } else {
        std::memcpy(&out[size], &frame[start], length);
      }
      size += length;
      done = start + length;
      const size_t covered = done - 64 * word;
      if (covered >= 64) {
        changed[word + 1] &= UINT64_MAX << (covered - 64);
        break;
      }
      left &= UINT64_MAX << covered;
    }
  }
  return size;
}

bool apply_patch(ByteSpan patch, ByteSpan key, std::span<std::byte> frame) {
  copy_bytes(frame.data(), key);
  size_t at = 0;
  for (size_t read = 0; read < patch.size();) {
    if (read + kRunHeaderBytes > patch.size()) return false;
    const size_t header = load<uint16_t>(&patch[read]);
    const size_t length = header & kLongestRun;
    read += kRunHeaderBytes;
    at += header >> kLengthBits;
    if (read + kVectorBytes <= patch.size() && at + 2 * kVectorBytes <= frame.size()) {
      std::memcpy(&frame[at], &patch[read], kVectorBytes);
      std::memcpy(&frame[at + length], &key[at + length], kVectorBytes);
    } else if (read + length <= patch.size() && at + length <= frame.size()) {
      copy_bytes(frame.data() + at, patch.subspan(read, length));
    } else {
      return false;
    }
    read += length;
    at += length;
  }
  return true;
}

}  // namespace replaydb
