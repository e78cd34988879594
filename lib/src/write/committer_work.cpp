#include "base/scope_exit.h"
#include "lmdb/directory.h"
#include "updates/update_writer.h"
#include "write/committer.h"

// What the Committer's background thread does: it seals and commits the backlog, and sweeps garbage away.
namespace replaydb {

// The result is not zero until the store is back within max_disk, so that a flush waits for the eviction too.
uint64_t Committer::backlog_bytes() const {
  return snapshots_.sealed_bytes() + priorities_.updates_pending() * sizeof(StepMasses::Update) +
         (may_exceed_max_disk_ ? 1 : 0);
}

bool Committer::is_crowded() const {
  const uint64_t limit = resources_.budget->backlog_limit();
  const bool has_updates = priorities_.updates_pending() > 0;
  return backlog_bytes() >= (has_updates ? std::min(limit / 4, kPriorityBytesPerCommit) : limit / 2);
}

CommitSchedule::Load Committer::measure_load() const {
  return {.drained = snapshots_.oldest_buffer().value_or(UINT64_MAX) > last_sealed_buffer_ &&
                     priorities_.updates_settled() >= updates_at_last_seal_,
          .crowded = is_crowded(),
          .has_garbage = snapshots_.committed()->root.has_garbage,
          .callers_waiting = commit_waiters_ > 0};
}

// Seals the open write buffer, and returns the number of the newest sealed buffer.
uint64_t Committer::seal_buffer() {
  const Lock lock(appender_mutex_);
  appender_.seal();
  return appender_.buffers_sealed();
}

void Committer::seal_backlog() {
  // The priority updates are counted first, so that the seal includes the steps of all counted updates.
  updates_at_last_seal_ = priorities_.updates_made();
  last_sealed_buffer_ = seal_buffer();
}

void Committer::commit_backlog() {
  const ScopeExit clear([&] { may_exceed_max_disk_ = false; });
  may_exceed_max_disk_ = snapshots_.committed()->root.max_disk.has_value();
  commit_with_retries();
  // The steps are durable by now, so no caller is told of a failure from here on. The next commit tries
  // again.
  try {
    disk_limit_.enforce();
  } catch (const StaleSnapshot&) {
    return;  // another writer has evicted
  } catch (const Error&) {
    may_have_garbage_ = true;
  }
}

void Committer::commit_with_retries() {
  // A priority update can only be committed after its step.
  if (is_crowded() && priorities_.updates_pending() > 0) seal_buffer();
  // On a copy-on-write disk, both the sweep and the commit of the steps need room, so the file's free pages
  // may have to be discarded once for each.
  constexpr int kLastAttempt = 3;
  for (int attempt = 0;; ++attempt) {
    try {
      if (attempt > 0) sweep_all();
      commit_buffers();
      // The pages that the sweep freed may still have to be discarded for a later commit.
      if (attempt > 0) may_have_garbage_ = true;
      return;
    } catch (const DiskFullError&) {
      const bool hopeless =
          attempt == 0 && !may_have_garbage_.exchange(false) && resources_.locks.pinned_serials().empty();
      if (hopeless || attempt == kLastAttempt) throw;
    }
    if (attempt == 0) continue;
    const CommitScope locked(*this);
    discard_free_pages(locked.snapshot().file().current_path());
  }
}

void Committer::commit_buffers() {
  CommitScope locked(*this);
  snapshots_.fit_cache();
  AppendCommit append = [&] {
    const Priorities::Access access(priorities_);
    const double largest = priorities_.largest(access.snapshot()->committed());
    return AppendCommit(access.snapshot(), access.masses(), largest, *resources_.budget);
  }();
  // The commit is empty if another handle has cleared or restored the store, which discards the write
  // buffers.
  if (append.empty()) return;
  const CommittedChanges& changes = locked.snapshot().changes();
  // A full journal is folded first. The thread's next commit then takes the write buffers.
  if (append.has_cells() && is_journal_full(changes.held))
    return locked.commit([&](Edit& edit, const Snapshot&) { fold_journal(edit, changes); }, SpareSpace::keep);
  uint64_t next_serial = 0;
  bool has_steps = false;
  const auto fill_edit = [&](Edit& edit, const Snapshot& snapshot) {
    keep_reserve(snapshot.directory());
    append.write(edit, slot_, snapshots_.cache(), image_);
    next_serial = edit.root.next_serial;
    has_steps = edit.root.live.added != snapshot.root().live.added;
  };
  locked.commit(fill_edit, SpareSpace::keep);
  if (has_steps) has_committed_steps_ = true;
  Priorities::Access(priorities_).masses().note_commit(append.priority_updates(), next_serial);
}

// A sweep is an empty commit, which deletes some garbage as every commit does. Returns false if it must wait
// for a copy's pin.
bool Committer::sweep() {
  if (!resources_.locks.pinned_serials().empty()) return false;
  // The timeout is short, since the sweep can be done later and close() should not wait for it.
  CommitScope(*this, 0.2).commit([](Edit&, const Snapshot&) {}, SpareSpace::may_use);
  return true;
}

// Deletes all garbage when the disk is full. Pins are ignored, since a copy can start again. LMDB
// reuses a deleted page only two commits later, so the sweeps go on after the garbage is gone.
void Committer::sweep_all() {
  const auto ignore_pins = [](Edit& edit, const Snapshot&) { edit.pinned = {}; };
  for (int clean = 0; clean < 3;) {
    CommitScope(*this).commit(ignore_pins, SpareSpace::may_use);
    clean = snapshots_.committed()->root.has_garbage ? 0 : clean + 1;
  }
}

}  // namespace replaydb
