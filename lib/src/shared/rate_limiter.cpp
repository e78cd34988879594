#include "shared/rate_limiter.h"

#include "base/waiting.h"
#include "lmdb/directory.h"

namespace replaydb {

using Counts = SharedIndex::LimiterCounts;

RateLimiter::RateLimiter(Limiter settings, Path directory, SharedIndex& index, const Locks& locks,
                         std::function<uint64_t()> size)
    : settings_(settings),
      directory_(std::move(directory)),
      index_(index),
      locks_(locks),
      size_(std::move(size)) {
  if (!index.writable())
    fail<ReadOnlyError>("a limiter needs to write {}", quote((directory_ / kIndexFile).native()));
  if (!locks.join_limiter()) return;
  index.change_counts(locks, [](Counts& counts) {
    counts = {};
    return true;
  });
}

void RateLimiter::wait(const char* who, const Gate& admit) {
  double ahead = 0;
  const auto attempt = [&] {
    const uint64_t size = size_();
    return index_.change_counts(locks_, [&](Counts& counts) {
      ahead = static_cast<double>(counts.inserted) * settings_.samples_per_insert -
              static_cast<double>(counts.sampled);
      return admit(size, ahead, counts);
    });
  };
  if (!poll_until(attempt, settings_.timeout)) {
    fail<TimeoutError>(
        "store {}: {} waited {} s for the limiter (min_size {}, inserts ahead by {} samples); is the other "
        "side running?",
        quote(directory_.native()), who, settings_.timeout, settings_.min_size, ahead);
  }
}

void RateLimiter::admit_samples(uint64_t samples) {
  wait("sampling", [&](uint64_t size, double ahead, Counts& counts) {
    counts.sampled += samples;
    return size >= settings_.min_size && ahead >= -settings_.tolerance;
  });
}

uint64_t RateLimiter::admit_inserts(uint64_t count) {
  uint64_t counted = 0;
  wait("adding", [&](uint64_t size, double ahead, Counts& counts) {
    counted = count - std::min(count, settings_.min_size - std::min(settings_.min_size, size));
    counts.inserted += counted;
    return size < settings_.min_size || ahead <= settings_.tolerance;
  });
  return counted;
}

void RateLimiter::uncount(Counts unused) {
  index_.change_counts(locks_, [&](Counts& counts) {
    counts.inserted -= std::min(counts.inserted, unused.inserted);
    counts.sampled -= std::min(counts.sampled, unused.sampled);
    return true;
  });
}

}  // namespace replaydb
