#pragma once

#include "maintenance/rewriter.h"

namespace replaydb {

// Owns a data file that is being built beside the store's own. The destructor deletes the file unless it has
// been published. The caller keeps writers out of the directory, and uses it from one thread.
class UnfinishedFile {
 public:
  explicit UnfinishedFile(const Path& directory);
  ~UnfinishedFile();
  UnfinishedFile(const UnfinishedFile&) = delete;
  UnfinishedFile& operator=(const UnfinishedFile&) = delete;

  [[nodiscard]] const File& file() const { return file_; }
  // Checks that the new file is whole, and only then renames it over the old file.
  void publish() const;

 private:
  Path directory_;
  File file_;
};

// An Edit of a new data file, which replaces the store's own atomically. The caller keeps writers out of the
// directory, and uses it from one thread.
class NewFile {
 public:
  NewFile(const Path& directory, const Root& root)
      : unfinished_(directory), edit(unfinished_.file(), root, collector_) {}

  // Copies the `held` values from a file that nobody is writing. Throws CorruptError for a damaged value.
  void copy_values(const Snapshot& source, const SerialsByKind& held, const Progress& progress = {});
  void publish();

 private:
  UnfinishedFile unfinished_;
  GarbageCollector collector_;

 public:
  Edit edit;
};

// A checkpoint that a repair stores under a new serial, since its record changes.
struct RenewedCheckpoint {
  CheckpointRecord record;
  std::optional<std::string> steps_from{};  // the checkpoint whose sound steps are encoded anew for it
};

// Replaces the store's data file by a new file. That file has the live steps that the options keep, the
// checkpoints of `root`, and then the renewed checkpoints. The caller holds SoleAccess.
void rewrite_store(Scanner& scanner, Root root, const Rewriter::Options& options,
                   const std::vector<RenewedCheckpoint>& renewed = {});

}  // namespace replaydb
