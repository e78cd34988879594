#pragma once

#include <map>

#include "updates/changes.h"

namespace replaydb {

// Loads a version's updates and drops from LMDB. It reuses those that were loaded for an earlier commit. One
// thread at a time.
class ChangeLoader {
 public:
  // Makes one attempt, which is valid only if `reader` is not outdated afterwards. The next attempt, for any
  // version, resumes from what this attempt has read. `earlier` may be null; otherwise it must be of the same
  // file and generation, and outlive the loader.
  void read(const LmdbReader& reader, const Version& version, const CommittedChanges* earlier);
  // Returns what the last attempt read. `version` and `transaction` must be those of that attempt.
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
  uint64_t last_checksum_ = 0;  // of the journal's last record
  std::map<Kind, std::vector<uint64_t>> listed_;
  // What the attempts have read, by serial. Each record contains its own serial, so even an outdated attempt
  // cannot file a record under the wrong one.
  std::map<uint64_t, std::shared_ptr<const JournalRecord>> journal_;
  std::map<uint64_t, OverlayRef> overlays_;
  std::map<uint64_t, std::pair<Drops::Record, Drops>> drops_;
};

}  // namespace replaydb
