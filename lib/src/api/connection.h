#pragma once

#include "sampling/source.h"
#include "write/writer.h"

namespace replaydb {

// The parts of one open handle in one process. It only holds them together: each is thread-safe, and uses
// only those above it.
struct Connection {
  // Calls hold the result while they run, so the store is let go when the last of them ends.
  static std::shared_ptr<Connection> open(const Path& directory, const Options& options);
  Connection(Path path, Options wanted);

  const Path directory;
  const Options options;
  const size_t cpus;  // that a read decodes on, unless it is told otherwise
  const std::shared_ptr<MemoryBudget> budget;
  SharedIndex index;
  Locks locks;
  Cache cache;
  Contents contents;
  Priorities priorities;
  Committer committer;
  ReaderPool readers;
  Seeds seeds;
  const std::unique_ptr<RateLimiter> limiter;
  Writer writer;
  const SamplingContext sampling;
  std::atomic<uint64_t> first_serial_to_vacuum = 0;  // the segments before it were read, and did not pay
};

}  // namespace replaydb
