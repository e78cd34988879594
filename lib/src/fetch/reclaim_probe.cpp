#include "fetch/reclaim_probe.h"

#include <tuple>
#include <utility>

#include "base/waiting.h"
#include "platform/platform.h"

namespace replaydb {

// One slow access may only mean that the thread was preempted. A second one soon after it, with a sleep
// between the two, means that the thread is waiting for the disk.
bool ReclaimProbe::probe(const std::byte* mapped) {
  constexpr double kSlowSeconds = 10e-6;
  constexpr int kSuspectPieces = 32;
  constexpr int kPiecesPerProbe = 509;  // a prime, so that each kind of piece in a plan gets its turn
  const double began = monotonic_seconds();
  std::ignore = std::byte{*static_cast<const volatile std::byte*>(mapped)};
  if (monotonic_seconds() - began > kSlowSeconds) {
    const uint64_t sleeps = platform::sleeps_of_this_thread();
    if (std::exchange(sleeps_, sleeps) != sleeps && suspect_pieces_ > 0) {
      restart();
      return true;
    }
    suspect_pieces_ = kSuspectPieces;
  } else if (suspect_pieces_ > 0) {
    --suspect_pieces_;
  }
  pieces_to_skip_ = suspect_pieces_ > 0 ? 0 : kPiecesPerProbe - 1;
  return false;
}

}  // namespace replaydb
