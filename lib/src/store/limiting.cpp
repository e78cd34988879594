#include "store/engine.h"

// The samples-per-insert limiter, whose counts all handles share through the index.
namespace replaydb {

using Counts = SharedIndex::LimiterCounts;

void Engine::join_limiter() {
  if (!index.writable())
    fail<ReadOnlyError>("a limiter needs to write {}", quote((catalog.directory() / kIndexFile).native()));
  if (!locks_.join_limiter()) return;
  index.change_counts(locks_, [](Counts& counts) {
    counts = {};
    return true;
  });
}

void Engine::wait_for_limiter(const char* who, const LimiterGate& admit) {
  const Limiter& limiter = *options.limiter;
  double ahead = 0;
  const auto attempt = [&] {
    const uint64_t size = read([&] { return catalog.size(); });
    return index.change_counts(locks_, [&](Counts& counts) {
      ahead = static_cast<double>(counts.inserted) * limiter.samples_per_insert -
              static_cast<double>(counts.sampled);
      return admit(size, ahead, counts);
    });
  };
  if (!poll_until(attempt, limiter.timeout)) {
    fail<TimeoutError>(
        "store {}: {} waited {} s for the limiter (min_size {}, inserts ahead by {} samples); is the other "
        "side running?",
        quote(catalog.directory().native()), who, limiter.timeout, limiter.min_size, ahead);
  }
}

void Engine::admit_samples(uint64_t samples) {
  wait_for_limiter("sampling", [&](uint64_t size, double ahead, Counts& counts) {
    counts.sampled += samples;
    return size >= options.limiter->min_size && ahead >= -options.limiter->tolerance;
  });
}

uint64_t Engine::admit_inserts(uint64_t count) {
  const Limiter& limiter = *options.limiter;
  // Samplers wait for min_size committed steps, so a writer that waits for them must commit first.
  const bool hidden = read([&] {
    return catalog.version().end_seq - catalog.version().begin_seq < limiter.min_size &&
           catalog.size() >= limiter.min_size;
  });
  if (hidden) flush();
  uint64_t counted = 0;
  wait_for_limiter("adding", [&](uint64_t size, double ahead, Counts& counts) {
    counted = count - std::min(count, limiter.min_size - std::min(limiter.min_size, size));
    counts.inserted += counted;
    return size < limiter.min_size || ahead <= limiter.tolerance;
  });
  return counted;
}

void Engine::uncount(Counts unused) {
  index.change_counts(locks_, [&](Counts& counts) {
    counts.inserted -= std::min(counts.inserted, unused.inserted);
    counts.sampled -= std::min(counts.sampled, unused.sampled);
    return true;
  });
}

}  // namespace replaydb
