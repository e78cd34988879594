#include "write/editor.h"

#include <fcntl.h>
#include <unistd.h>

#include "api/opening.h"
#include "base/random.h"
#include "format/requirements.h"
#include "lmdb/audit.h"
#include "lmdb/directory.h"

namespace replaydb {

void Editor::claim() {
  constexpr const char* kRemedy = "use another directory, or open it with shared=True in every writer";
  const auto data = contents_.current().committed()->data;
  const Path path = data->file.current_path();
  refuse_linked_data_file(path);
  if (access(path.c_str(), W_OK) != 0) fail_system(errno, "write", path);
  locks_.check_writers(options_.shared, kRemedy);
  const CommitLock no_commits(locks_, options_.busy_timeout);
  locks_.check_writers(options_.shared, kRemedy);
  auto heartbeat = std::make_unique<Heartbeat>(data->directory, locks_);
  Root root;
  try {
    const File file(path, O_RDONLY);
    file.drop_remote_cache();
    const LmdbReader reader(file);
    check_before_writing(reader);
    free_list_.trust(reader);
    root = reader.root();
  } catch (const CorruptError& error) {
    fail_damaged(data->directory, error.what());
  }
  check_can_write(root.needs, path);
  const auto number = locks_.claim(LockRange::writer, 65536);
  if (!number) fail<BusyError>("store {} has 65536 writers", quote(data->directory.native()));
  locks_.claim_writer(options_.shared);
  keep_reserve(data->directory);
  sync_names(data->directory);
  heartbeat_ = std::move(heartbeat);
  slot_ = {*number, Random::entropy() | 1};
  contents_.current().commit_as(slot_.token);
  if (!options_.shared) contents_.expect_no_other_writers();
  contents_.refresh(Contents::Freshness::newest);
  index_.activity.writer = 1;
  index_.publish(locks_);
}

void Editor::resign() {
  heartbeat_.reset();
  locks_.unlock_all();
}

void Editor::check_alone() const {
  locks_.check_writers(false, "clear and restore need the store to themselves");
}

std::unique_lock<CallMutex> Editor::await_turn() {
  ++waiting_;
  const auto done = [](std::atomic<int>* waiting) { --*waiting; };
  const std::unique_ptr<std::atomic<int>, decltype(done)> counted(&waiting_, done);
  return std::unique_lock(committing_);
}

Editor::Turn::Turn(Editor& editor, double timeout)
    : editor_(editor),
      among_threads_(editor.await_turn()),
      among_processes_(editor.locks_, timeout),
      own_commit_(editor.contents_) {}

void Editor::Turn::commit(const Change& change, Reserve reserve, const std::function<void()>& committed) {
  const SnapshotRef snapshot = editor_.contents_.current().get();
  // A writer takes out the slots whose locks it finds free, so losing one's own means that the locks are not
  // shared.
  if (editor_.slot_committed_ &&
      std::ranges::count(snapshot->root().writers, editor_.slot_.token, &WriterSlot::token) == 0)
    fail_unseen_writer(snapshot->directory());
  bool new_generation = false;
  try {
    new_generation = attempt(change, *snapshot);
  } catch (const CorruptError& error) {
    fail_damaged(snapshot->directory(), error.what());
  } catch (const DiskFullError&) {
    if (reserve == Reserve::keep || !release_reserve(snapshot->file().current_path().parent_path())) throw;
    new_generation = attempt(change, *snapshot);
  }
  editor_.slot_committed_ = true;
  own_commit_.announce();
  if (new_generation) editor_.contents_.open_store().note_new_generation();
  if (committed) committed();
  own_commit_.show();
  editor_.index_.publish(editor_.locks_);
}

bool Editor::Turn::attempt(const Change& change, const Snapshot& snapshot) const {
  const WriterSlot& own = editor_.slot_;
  Edit edit(snapshot.file(), snapshot.root(), editor_.collector_, &editor_.free_list_);
  edit.being_copied = editor_.locks_.held_values();
  std::erase_if(edit.root.writers, [&](const WriterSlot& slot) {
    return slot.token != own.token && !editor_.locks_.held_by_another(LockRange::writer, slot.number);
  });
  if (std::ranges::count(edit.root.writers, own.token, &WriterSlot::token) == 0)
    edit.root.writers.push_back(own);
  if (!edit.root.priorities) edit.root.priorities = wanted_priorities(editor_.options_);
  change(edit, snapshot);
  const bool new_generation = edit.root.generation != snapshot.root().generation;
  std::unique_lock unseen(editor_.contents_.open_store().generation_gate(), std::defer_lock);
  if (new_generation) unseen.lock();
  edit.commit();
  return new_generation;
}

}  // namespace replaydb
