#include "maintenance/new_file.h"

#include <fcntl.h>

#include "base/random.h"
#include "lmdb/audit.h"
#include "maintenance/values.h"

namespace replaydb {

UnfinishedFile::UnfinishedFile(const Path& directory)
    : directory_(directory), file_(begin_data_file(directory), O_RDONLY) {}

UnfinishedFile::~UnfinishedFile() {
  std::error_code ignored;
  if (!std::filesystem::exists(directory_ / kDataFile, ignored))
    std::filesystem::remove(directory_ / kManifestFile, ignored);
  std::filesystem::remove(file_.path(), ignored);
}

void UnfinishedFile::publish() const {
  check_before_writing(LmdbReader(file_));
  publish_data_file(directory_);
  TableFile(directory_).forget_list();
}

void NewFile::copy_values(const Snapshot& source, const SerialsByKind& held, const Progress& progress) {
  const std::vector<LmdbValue> values =
      source.data().read_lmdb([&](const LmdbReader& reader) { return list_values(reader, held); });
  uint64_t total = 0;
  uint64_t done = 0;
  for (const LmdbValue& value : values) total += value.size;
  for (const LmdbValue& value : values) {
    check_interrupt();
    if (const auto bytes = read_checked(source.file(), value.key, source.data().salvaged))
      edit.put(value.key, *bytes);
    edit.spill();
    if (progress) progress(done += value.size, total);
  }
}

void NewFile::publish() {
  edit.spill(0);
  edit.root.writers.clear();
  edit.commit();
  // A repair falls back on the root of the commit before the last, so a second commit makes that root hold
  // the steps too.
  Edit again(unfinished_.file(), edit.root, collector_);
  again.root.untouched_copy = edit.root.untouched_copy;
  again.commit();
  unfinished_.publish();
}

void rewrite_store(Scanner& scanner, Root root, const Rewriter::Options& options,
                   const std::vector<RenewedCheckpoint>& renewed) {
  const Snapshot& snapshot = scanner.snapshot();
  root.live = without_steps(root.live);
  root.generation_id = Random::entropy();
  root.writers.clear();
  SerialsByKind held =
      snapshot.data().read_lmdb([&](const LmdbReader& reader) { return reader.all_holdings(root); });
  for (const RenewedCheckpoint& checkpoint : renewed) {
    if (!checkpoint.steps_from) held.add(checkpoint.record.holdings());
  }
  NewFile file(snapshot.directory(), root);
  file.copy_values(snapshot, held);
  for (auto [record, steps_from] : renewed) {
    if (steps_from) {
      Scanner source(snapshot.directory(), steps_from, snapshot.data().salvaged);
      rewrite_checkpoint(file.edit, snapshot.schema()->of_rows(), source, {.skip_damaged = true}, record);
    }
    file.edit.put_checkpoint(record);
  }
  Rewriter rewriter(file.edit, snapshot.schema());
  rewriter.add(scanner, options);
  rewriter.finish();
  file.publish();
}

CompactResult compact(const Path& path, const Progress& progress) {
  return with_store(path, [&](const Path& directory) {
    const SoleAccess access(directory);
    const uint64_t before = directory_bytes(directory);
    Scanner scanner(directory);
    const Snapshot& snapshot = scanner.snapshot();
    // Damage must be found now, since a repair would need the old file, which is about to be replaced.
    check_before_writing(LmdbReader(snapshot.file()));
    const Changes& changes = snapshot.version().changes;
    // Rewritten steps could not be shared with a checkpoint, so a store that has checkpoints is only copied.
    if (snapshot.root().checkpoints.empty() && (changes.dropped_steps > 0 || changes.has_updates())) {
      rewrite_store(scanner, snapshot.root(), {.progress = progress});
    } else {
      NewFile file(directory, snapshot.root());
      file.copy_values(snapshot, LmdbReader(snapshot.file()).all_holdings(snapshot.root()), progress);
      file.publish();
    }
    return CompactResult{before, directory_bytes(directory)};
  });
}

}  // namespace replaydb
