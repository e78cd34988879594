// Rewrites a store with segments of a given size, so that a few gigabytes have as many as terabytes would.
#include "maintenance/new_file.h"

int main(int count, char** arguments) try {
  replaydb::require(count == 3, "usage: split_segments STORE BYTES");
  const replaydb::Path directory = replaydb::absolute_directory(arguments[1]);
  const replaydb::SoleAccess access(directory);
  replaydb::Scanner scanner(directory);
  replaydb::rewrite_store(scanner, scanner.snapshot().root(), {.segment_bytes = std::stoull(arguments[2])});
  return 0;
} catch (const std::exception& error) {
  std::ignore = std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
