#pragma once

#include <set>

#include "lmdb/lmdb_reader.h"

// What a search of every page finds in a damaged data file, without trusting LMDB's tree. Free pages hold
// earlier copies of tree pages, so a value is often found several times. Only the repair calls this.
namespace replaydb {

// Through which commit's tree a value was found, if any. A root is the likelier to be the last, the later
// here.
enum class Reach : uint8_t { previous_commit, search, last_commit };

// A record whose checksum holds, if need be once a flipped bit or byte is put right.
struct FoundRecord : FoundValue {
  uint64_t checksum = 0;
  Reach reach = Reach::search;

  [[nodiscard]] Bytes read(const File& data) const {
    return mended.empty() ? data.read(offset, size) : mended;
  }
};

struct FileScan {
  std::map<RecordKey, std::vector<FoundRecord>> records;       // by Reach, the last first
  std::multimap<uint64_t, std::pair<uint64_t, Reach>> places;  // where tree pages put a segment's bytes
  std::vector<uint64_t> large_values;                          // the offset of each that has a sound header
  // Serials that some page passes over between two keys, and that were therefore deleted at some time.
  std::map<Kind, SerialSet> passed_over;
  std::set<uint64_t> freed_values;  // those of `large_values` in the last commit's free list
};

FileScan search_file(const File& data);

}  // namespace replaydb
