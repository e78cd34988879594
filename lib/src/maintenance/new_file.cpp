#include "maintenance/new_file.h"

#include <fcntl.h>

#include "base/random.h"
#include "base/waiting.h"

namespace replaydb {

NewFile::NewFile(const Path& directory, const Root& root)
    : directory_(directory), file_(begin_data_file(directory), O_RDONLY), edit(file_, root, pins_) {}

NewFile::~NewFile() {
  std::error_code ignored;
  if (!std::filesystem::exists(directory_ / kDataFile, ignored))
    std::filesystem::remove(directory_ / kManifestFile, ignored);
  std::filesystem::remove(file_.path(), ignored);
}

void NewFile::copy_values(const File& source, const Holdings& held, const Progress& progress) {
  const Snapshot snapshot(source);
  uint64_t total = 0;
  uint64_t done = 0;
  for (const bool copying : {false, true}) {
    for (const Kind kind : kValueKinds) {
      snapshot.scan(kind, held[kind], [&](const Stored& value) {
        (copying ? done : total) += value.size;
        if (!copying) return true;
        check_interrupt();
        edit.put(value.key, snapshot.read(value));
        edit.spill();
        if (progress) progress(done, total);
        return true;
      });
    }
  }
}

void NewFile::publish() {
  edit.spill(0);
  edit.root.lanes.clear();
  edit.commit();
  publish_data_file(directory_);
}

Holdings all_holdings(const Snapshot& snapshot, const Root& root) {
  Holdings held = root.holdings();
  for (const CheckpointRecord& record : snapshot.checkpoints(root)) held.add(record.holdings());
  return held;
}

void rewrite_store(View& view, Root root, const Rewriter::Options& options) {
  root.live = without_steps(root.live);
  root.lineage = Random::entropy();
  root.lanes.clear();
  NewFile file(view.catalog.directory(), root);
  file.copy_values(view.catalog.file(), all_holdings(Snapshot(view.catalog.file()), root));
  Rewriter rewriter(file.edit, view.catalog.schema());
  rewriter.add(view, options);
  rewriter.finish();
  file.publish();
}

CompactResult compact(const Path& path, const Progress& progress) {
  return with_store(path, [&](const Path& directory) {
    const SoleAccess access(directory);
    const uint64_t before = directory_bytes(directory);
    const File data(directory / kDataFile, O_RDONLY);
    const Snapshot snapshot(data);
    NewFile file(directory, snapshot.root());
    file.copy_values(data, all_holdings(snapshot, file.edit.root), progress);
    file.publish();
    return CompactResult{before, directory_bytes(directory)};
  });
}

}  // namespace replaydb
