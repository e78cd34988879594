#include <fcntl.h>
#include <unistd.h>

#include "base/random.h"
#include "base/scope_exit.h"
#include "format/requirements.h"
#include "lmdb/audit.h"
#include "lmdb/directory.h"
#include "write/committer.h"

// The Committer's right to write, and the commit of one Edit under the commit lock.
namespace replaydb {

void Committer::claim() {
  constexpr const char* kRemedy = "use another directory, or open it with shared=True in every writer";
  const Locks& locks = resources_.locks;
  const bool shared = resources_.options.shared;
  const auto data = snapshots_.committed()->data;
  const Path path = data->file.current_path();
  refuse_linked_data_file(path);
  if (access(path.c_str(), W_OK) != 0) fail_system(errno, "write", path);
  locks.check_writers(shared, kRemedy);
  const CommitLock no_commits(locks, resources_.options.busy_timeout);
  locks.check_writers(shared, kRemedy);
  auto heartbeat = std::make_unique<Heartbeat>(data->directory, locks);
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
  check_can_write(root.requirements, path);
  const auto number = locks.claim(LockRange::writer, 65536);
  if (!number) fail<BusyError>("store {} has 65536 writers", quote(data->directory.native()));
  locks.claim_writer(shared);
  keep_reserve(data->directory);
  sync_directory_entries(data->directory);
  heartbeat_ = std::move(heartbeat);
  slot_ = {*number, Random::entropy() | 1};
  snapshots_.commit_as(slot_.token);
  snapshots_.refresh(Snapshots::Freshness::newest);
  resources_.index.activity.writer = 1;
  resources_.index.publish(locks);
}

void Committer::resign() {
  // A read may still be under way, and the next writer may now remove this one's slot.
  snapshots_.commit_as(0);
  heartbeat_.reset();
  resources_.locks.unlock_all();
}

void Committer::check_alone() const {
  resources_.locks.check_writers(false, "clear and restore need the store to themselves");
}

// The waiting threads are counted, so that the background thread postpones its sweeps for them.
std::unique_lock<CallMutex> Committer::lock_among_threads() {
  ++commit_waiters_;
  const ScopeExit count_down([&] { --commit_waiters_; });
  return std::unique_lock(commit_mutex_);
}

Committer::CommitScope::CommitScope(Committer& committer, std::optional<double> timeout)
    : committer_(committer),
      among_threads_(committer.lock_among_threads()),
      among_processes_(committer.resources_.locks,
                       timeout.value_or(committer.resources_.options.busy_timeout)),
      own_commit_(committer.snapshots_),
      snapshot_(committer.snapshots_.current()) {}

void Committer::CommitScope::commit(const Change& change, SpareSpace spare_space,
                                    const std::function<void()>& on_durable) {
  // Each writer removes the slots whose locks it finds free. So if this handle's slot is gone, another writer
  // cannot see this handle's locks.
  if (committer_.is_slot_committed_ &&
      std::ranges::count(snapshot_->root().writers, committer_.slot_.token, &WriterSlot::token) == 0)
    fail_unseen_writer(snapshot_->directory());
  bool new_generation = false;
  try {
    new_generation = try_commit(change);
  } catch (const CorruptError& error) {
    fail_damaged(snapshot_->directory(), error.what());
  } catch (const DiskFullError&) {
    if (spare_space == SpareSpace::keep || !release_reserve(snapshot_->file().current_path().parent_path()))
      throw;
    new_generation = try_commit(change);
  }
  committer_.is_slot_committed_ = true;
  if (new_generation) committer_.snapshots_.open_store().note_new_generation();
  if (on_durable) on_durable();
  own_commit_.load();
  committer_.resources_.index.publish(committer_.resources_.locks);
}

bool Committer::CommitScope::try_commit(const Change& change) {
  const Locks& locks = committer_.resources_.locks;
  const WriterSlot& own = committer_.slot_;
  Edit edit(snapshot_->file(), snapshot_->root(), committer_.collector_, &committer_.free_list_);
  edit.pinned = locks.pinned_serials();
  std::erase_if(edit.root.writers, [&](const WriterSlot& slot) {
    return slot.token != own.token && !locks.held_by_another(LockRange::writer, slot.number);
  });
  if (std::ranges::count(edit.root.writers, own.token, &WriterSlot::token) == 0)
    edit.root.writers.push_back(own);
  if (!edit.root.priorities) edit.root.priorities = wanted_priorities(committer_.resources_.options);
  change(edit, *snapshot_);
  const bool new_generation = edit.root.generation_id != snapshot_->root().generation_id;
  std::unique_lock unseen(committer_.snapshots_.open_store().generation_gate(), std::defer_lock);
  if (new_generation) unseen.lock();
  edit.commit();
  // Within the gate, or a flush could end because its steps are cleared while readers still see the old ones.
  own_commit_.announce();
  return new_generation;
}

}  // namespace replaydb
