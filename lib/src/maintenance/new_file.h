#pragma once

#include "maintenance/rewriter.h"

namespace replaydb {

// A data file that is built beside the store's own, and replaces it whole or not at all.
class NewFile {
 public:
  NewFile(const Path& directory, const Root& root);
  ~NewFile();
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;

  // From a file that nobody is writing.
  void copy_values(const File& source, const Holdings& held, const Progress& progress = {});
  void publish();

 private:
  Path directory_;
  File file_;
  Pins pins_;

 public:
  Edit edit;
};

// What the root and its checkpoints hold.
Holdings all_holdings(const Snapshot& snapshot, const Root& root);

// Replaces the store by one with the live steps that the options keep. The caller has SoleAccess.
void rewrite_store(View& view, Root root, const Rewriter::Options& options);

}  // namespace replaydb
