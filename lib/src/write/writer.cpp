#include "write/writer.h"

#include "base/warn.h"
#include "write/all_writers.h"
#include "write/vacuum.h"

// The Writer's right to write, its commits in the caller's thread, and flushing and closing.
namespace replaydb {

Writer::Writer(HandleResources& resources, Snapshots& snapshots, Priorities& priorities, RateLimiter* limiter)
    : resources_(resources),
      snapshots_(snapshots),
      priorities_(priorities),
      limiter_(limiter),
      appender_(snapshots, budget_),
      committer_(resources, snapshots, priorities, appender_mutex_, appender_) {}

StateRef Writer::fresh_state() {
  check_usable();
  snapshots_.refresh();
  return snapshots_.committed();
}

SnapshotRef Writer::fresh_snapshot() {
  check_usable();
  snapshots_.refresh();
  return snapshots_.current();
}

void Writer::check_writable() const {
  if (resources_.options.mode == Mode::read) {
    fail<ReadOnlyError>("store {} was opened with mode \"r\"; mode \"a\" can change it",
                        quote(resources_.directory.native()));
  }
}

void Writer::become_writer() {
  check_writable();
  // A failed commit is left for another call to report, since this change may be the remedy.
  if (committer_.stopped()) committer_.check_usable();
  if (!claimed_) {
    snapshots_.refresh();
    auto guard = std::make_unique<SigtermGuard>();
    committer_.claim();
    SigtermGuard::yield_to_signal();  // flush_and_block() may have passed this writer over
    sigterm_guard_ = std::move(guard);
    claimed_ = true;
    budget_.set_aside_for_writing(snapshots_.committed()->schema->stored_step_bytes);
  }
  committer_.start();
}

void Writer::commit(const Committer::Change& change, Access access, const std::function<void()>& on_durable) {
  if (access == Access::exclusive) committer_.check_alone();
  become_writer();
  {
    Committer::CommitScope locked(committer_);
    if (access == Access::exclusive) committer_.check_alone();
    locked.commit(change, Committer::SpareSpace::may_use, on_durable);
  }
  committer_.note_possible_garbage();
}

void Writer::vacuum() {
  constexpr auto kUrgency = Vacuum::Urgency::saves_space;
  std::atomic<uint64_t>& first = first_serial_to_vacuum_;
  try {
    if (!Vacuum(*snapshots_.current(), kUrgency, first).has_work()) return;
    const Lock calls(calls_);
    commit([&](Edit& edit, const Snapshot& snapshot) {
      SnapshotRows rows(snapshots_.cache(), snapshot);
      first = std::max(first.load(), Vacuum(snapshot, kUrgency, first).write(edit, rows));
    });
  } catch (const StaleSnapshot&) {
    return;  // another handle has evicted or vacuumed those segments
  } catch (const Error&) {
    committer_.note_possible_garbage();
  }
}

void Writer::flush() {
  committer_.check_usable();
  committer_.flush(kForever, Committer::Failure::is_reported);
}

void Writer::flush_quietly(double timeout) {
  if (!committer_.stopped()) committer_.flush(timeout, Committer::Failure::is_kept);
}

void Writer::flush_before_fork() try {
  const Uninterruptible quiet;
  flush_quietly(resources_.options.busy_timeout);
} catch (const std::exception&) {
  return;  // the parent's next call reports the failure
}

void Writer::flush_and_block() {
  if (!claimed_) return;
  flush_quietly(kForever);  // first, since the call under way may be long
  calls_.lock();
  flush_quietly(kForever);
}

void Writer::close(Uncommitted uncommitted) {
  // Declared first, so that the guard is destroyed after `calls_` is unlocked.
  std::unique_ptr<SigtermGuard> guard;
  const Lock calls(calls_);
  if (committer_.stopped()) return;
  bool committed = false;
  try {
    committer_.flush(kForever, Committer::Failure::is_reported);
    committed = true;
  } catch (const Error& error) {
    if (uncommitted == Uncommitted::keep_and_throw) throw;
    if (uncommitted == Uncommitted::report_loss) report_loss(error);
  }
  committer_.stop();
  if (committed && has_reserved_) leave_slot();
  committer_.resign();
  guard = std::move(sigterm_guard_);
}

// Takes this writer out of the root, and gives back the ids and addresses that it has not used.
void Writer::leave_slot() {
  Lock lock(appender_mutex_);
  const Reservation reserved = appender_.reservation();
  lock.unlock();
  const auto leave = [&](Edit& edit, const Snapshot&) {
    std::erase_if(edit.root.writers,
                  [&](const WriterSlot& slot) { return slot.token == committer_.slot().token; });
    reserved.give_back(edit.root);
  };
  try {
    const Uninterruptible brief;
    Committer::CommitScope(committer_, 0.1).commit(leave, Committer::SpareSpace::keep);
  } catch (const Error&) {
    return;  // this commit only tidies up, and the next writer copes without it
  }
}

void Writer::report_loss(const std::exception& cause) noexcept try {
  if (dynamic_cast<const NotFoundError*>(&cause) == nullptr) note_lost_changes();
  if (loss_reported_.exchange(true)) return;
  const SnapshotRef snapshot = snapshots_.current();
  uint64_t cells = 0;
  for (const BufferExtent& extent : snapshot->write_buffers()) cells += extent.fill.cells;
  warn_on_stderr(fmt::format("{} unflushed steps{} and {} priority updates are lost: {}",
                             snapshot->uncommitted_steps(),
                             cells > 0 ? fmt::format(", {} updated values", cells) : "",
                             priorities_.updates_pending(), cause.what()));
} catch (...) {
  std::fputs("replaydb: unflushed changes are lost\n", stderr);  // there is no memory to say more
}

}  // namespace replaydb
