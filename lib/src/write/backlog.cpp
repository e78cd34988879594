#include "write/backlog.h"

#include "lmdb/directory.h"
#include "updates/update_commit.h"

namespace replaydb {

bool Backlog::crowded() const {
  const uint64_t limit = parts_.budget.backlog_limit();
  const bool has_updates = parts_.priorities.updates_pending() > 0;
  return bytes() >= (has_updates ? std::min(limit / 4, kUpdateBytesPerCommit) : limit / 2);
}

CommitSchedule::Load Backlog::load() {
  return {.drained = parts_.current.oldest_buffer().value_or(UINT64_MAX) > last_buffer_ &&
                     parts_.priorities.updates_settled() >= updates_made_,
          .crowded = crowded(),
          .has_garbage = parts_.current.committed()->root.has_garbage,
          .callers_waiting = parts_.editor.is_awaited()};
}

void Backlog::seal() {
  // First, so that the steps of all those updates get sealed.
  updates_made_ = parts_.priorities.updates_made();
  last_buffer_ = seal_buffer_();
}

void Backlog::commit() {
  const auto lower = [](std::atomic<bool>* flag) { *flag = false; };
  const std::unique_ptr<std::atomic<bool>, decltype(lower)> raised(&may_exceed_limit_, lower);
  may_exceed_limit_ = parts_.current.committed()->root.max_disk.has_value();
  commit_with_retries();
  enforce_disk_limit();
}

// The steps are durable by now, so no caller hears of a failure. The next commit tries again.
void Backlog::enforce_disk_limit() {
  try {
    disk_limit_.enforce();
  } catch (const StaleSnapshot&) {
    return;  // another writer has evicted
  } catch (const Error&) {
    note_possible_garbage();
  }
}

void Backlog::commit_with_retries() {
  // Updates can only follow their steps.
  if (crowded() && parts_.priorities.updates_pending() > 0) seal_buffer_();
  // On a copy-on-write disk the sweep needs room as the steps do, so pages may be discarded for each.
  constexpr int kLastAttempt = 3;
  for (int attempt = 0;; ++attempt) {
    try {
      if (attempt > 0) sweep_all();
      commit_buffers();
      // The pages that the sweep freed may still have to be discarded for a later commit.
      if (attempt > 0) note_possible_garbage();
      return;
    } catch (const DiskFullError&) {
      const bool hopeless =
          attempt == 0 && !may_have_freed_.exchange(false) && !parts_.editor.is_being_copied();
      if (hopeless || attempt == kLastAttempt) throw;
    }
    if (attempt == 0) continue;
    const Editor::Turn turn(parts_.editor, parts_.options.busy_timeout);
    discard_free_pages(parts_.current.committed()->data->file.current_path());
  }
}

void Backlog::commit_buffers() {
  Editor::Turn turn(parts_.editor, parts_.options.busy_timeout);
  parts_.readers.fit_cache();
  AppendCommit commit = [&] {
    const Priorities::Access access(parts_.priorities);
    const double largest = parts_.priorities.largest(access.snapshot()->committed());
    return AppendCommit(access.snapshot(), access.masses(), largest, parts_.budget);
  }();
  if (commit.empty()) return;  // another handle has replaced the store's steps, and these with them
  if (commit.has_cells() && is_journal_full(parts_.current.committed()->version())) {
    // The committer comes back for the write buffers.
    return turn.commit(fold_journal, Editor::Reserve::keep);
  }
  uint64_t next_serial = 0;
  bool has_steps = false;
  const auto write = [&](Edit& edit, const Snapshot& snapshot) {
    keep_reserve(snapshot.directory());
    commit.write(edit, parts_.editor.slot(), parts_.cache, image_);
    next_serial = edit.root.next_serial;
    has_steps = edit.root.live.added != snapshot.root().live.added;
  };
  turn.commit(write, Editor::Reserve::keep);
  if (has_steps) has_committed_steps_ = true;
  Priorities::Access(parts_.priorities).masses().note_commit(commit.updates(), next_serial);
  commit.hand_over_regions(parts_.current.committed()->table, parts_.cache);
}

bool Backlog::sweep() {
  if (parts_.editor.is_being_copied()) return false;
  // It can wait for another time, and close() should not wait for it.
  Editor::Turn(parts_.editor, 0.2).commit([](Edit&, const Snapshot&) {}, Editor::Reserve::may_use);
  return true;
}

// Deleted pages can be used two commits later.
void Backlog::sweep_all() {
  const auto ignore_copies = [](Edit& edit, const Snapshot&) {
    edit.being_copied = {};
  };  // they can start again
  for (int clean = 0; clean < 3;) {
    Editor::Turn(parts_.editor, parts_.options.busy_timeout).commit(ignore_copies, Editor::Reserve::may_use);
    clean = parts_.current.committed()->root.has_garbage ? 0 : clean + 1;
  }
}

}  // namespace replaydb
