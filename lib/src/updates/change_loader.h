#pragma once

#include <map>

#include "updates/changes.h"

namespace replaydb {

// Reads a version's updates and drops from LMDB, apart from those that an earlier commit had. One thread at a
// time.
class ChangeLoader {
 public:
  // It counts only if `reader` is not outdated afterwards. The next attempt, for any version, goes on from
  // what this one has read. `earlier` is of the same file and generation that outlives the loader, or
  // null.
  void read(const LmdbReader& reader, const Version& version, const CommittedChanges* earlier);
  // Returns what the last attempt read. That attempt was for `version`, in that transaction of `data`.
  [[nodiscard]] CommittedChanges finish(std::shared_ptr<const DataFile> data, uint64_t transaction,
                                        const Version& version, const SchemaRef& schema);

 private:
  [[nodiscard]] bool is_unchanged(const Version& version, Kind kind) const;
  [[nodiscard]] Journal journal_so_far(const Version& version) const;
  void list(const LmdbReader& reader, Kind kind, const SerialSet& serials,
            const std::function<void(const LmdbValue&)>& take);
  void check_listed(const Version& version, Kind kind, uint64_t digest = 0);
  Journal build_journal(const Version& version, const Schema& schema);
  std::shared_ptr<const Overlays> build_overlays(const Version& version, const Schema& schema);
  std::shared_ptr<const Drops> build_drops(const Version& version);

  const CommittedChanges* earlier_ = nullptr;
  uint64_t last_checksum_ = 0;  // of the journal
  std::map<Kind, std::vector<uint64_t>> listed_;
  // By serial, which each of these has in its own bytes.
  std::map<uint64_t, std::shared_ptr<const JournalRecord>> journal_;
  std::map<uint64_t, OverlayRef> overlays_;
  std::map<uint64_t, std::pair<Drops::Record, Drops>> drops_;
};

}  // namespace replaydb
