#include "write/writer.h"

#include <unistd.h>

#include "base/warn.h"

namespace replaydb {
namespace {

std::atomic<pid_t> process_with_loss = 0;  // not a flag, since a forked child has lost nothing

}  // namespace

Writer::Writer(Parts parts)
    : parts_(parts),
      editor_(parts.options, parts.contents, parts.index, parts.locks),
      backlog_({parts.options, parts.contents.current(), parts.priorities, editor_, parts.readers,
                parts.cache, parts.budget},
               [this] { return seal_buffer(); }),
      appender_(parts.contents.current(), parts.budget) {}

void Writer::check_writable() const {
  if (parts_.options.mode == Mode::read) {
    fail<ReadOnlyError>("store {} was opened with mode \"r\"; mode \"a\" can change it",
                        quote(parts_.directory.native()));
  }
}

void Writer::become_writer() {
  check_writable();
  // A failed commit is left for another call to report, since a change may be its remedy.
  if (parts_.committer.stopped()) parts_.committer.check_usable();
  if (!claimed_) {
    parts_.contents.refresh();
    auto guard = std::make_unique<SigtermGuard>();
    editor_.claim();
    SigtermGuard::yield_to_signal();  // flush_for_good() may have passed this writer over
    sigterm_guard_ = std::move(guard);
    claimed_ = true;
    parts_.budget.set_aside_for_writing(parts_.contents.current().committed()->schema->stored_step_bytes);
  }
  parts_.committer.start(backlog_);
}

void Writer::change(const Editor::Change& body, Access access, const std::function<void()>& committed) {
  if (access == Access::exclusive) editor_.check_alone();
  become_writer();
  {
    Editor::Turn turn(editor_, parts_.options.busy_timeout);
    if (access == Access::exclusive) editor_.check_alone();
    turn.commit(body, Editor::Reserve::may_use, committed);
  }
  note_possible_garbage();
}

void Writer::note_possible_garbage() {
  backlog_.note_possible_garbage();
  parts_.committer.wake();
}

uint64_t Writer::seal_buffer() {
  const Lock lock(mutex_);
  appender_.seal();
  return appender_.buffers_sealed();
}

void Writer::wait_for_room(uint64_t limit) {
  if (parts_.committer.failing()) await_commit(kForever, Committer::Failure::is_reported);
  if (backlog_.bytes() < limit) return;
  parts_.committer.wake();
  parts_.committer.wait_until([&] { return backlog_.bytes() < limit; });
  parts_.committer.check_usable();
}

bool Writer::has_uncommitted() {
  const Lock lock(mutex_);
  return appender_.has_unsealed() || backlog_.bytes() > 0;
}

// The committer seals the open write buffer first.
void Writer::await_commit(double timeout, Committer::Failure failure) {
  if (!has_uncommitted()) return;
  editor_.refuse_reentry();
  if (parts_.committer.flush(timeout, failure) || !has_uncommitted()) return;
  fail<IoError>("store {} was closed by another thread, which could not flush it",
                quote(parts_.directory.native()));
}

void Writer::flush() {
  parts_.committer.check_usable();
  await_commit(kForever, Committer::Failure::is_reported);
}

void Writer::flush_quietly(double timeout) {
  if (!parts_.committer.stopped()) await_commit(timeout, Committer::Failure::is_kept);
}

void Writer::flush_for_good() {
  if (!claimed_) return;
  flush_quietly(kForever);  // first, since the call under way may be long
  calls_.lock();
  flush_quietly(kForever);
}

void Writer::close(Uncommitted uncommitted) {
  std::unique_ptr<SigtermGuard> guard;  // it ends after the calls are let go
  const Lock calls(calls_);
  if (parts_.committer.stopped()) return;
  bool committed = false;
  try {
    await_commit(kForever, Committer::Failure::is_reported);
    committed = true;
  } catch (const Error& error) {
    if (uncommitted == Uncommitted::keep_and_throw) throw;
    if (uncommitted == Uncommitted::report_loss) report_loss(error);
  }
  parts_.committer.stop();
  if (committed && has_reserved_) leave_slot();
  editor_.resign();
  guard = std::move(sigterm_guard_);
}

void Writer::leave_slot() {
  Lock lock(mutex_);
  const Reservation reserved = appender_.reservation();
  lock.unlock();
  const auto leave = [&](Edit& edit, const Snapshot&) {
    std::erase_if(edit.root.writers,
                  [&](const WriterSlot& slot) { return slot.token == editor_.slot().token; });
    reserved.give_back(edit.root);
  };
  try {
    const Uninterruptible brief;
    Editor::Turn(editor_, 0.1).commit(leave, Editor::Reserve::keep);
  } catch (const Error&) {
    return;  // it was tidying only: the next writer copes without it
  }
}

bool Writer::has_lost_changes() { return process_with_loss == getpid(); }
void Writer::note_lost_changes() { process_with_loss = getpid(); }

void Writer::report_loss(const std::exception& cause) noexcept try {
  if (dynamic_cast<const NotFoundError*>(&cause) == nullptr) note_lost_changes();
  if (loss_reported_.exchange(true)) return;
  const SnapshotRef snapshot = parts_.contents.current().get();
  uint64_t cells = 0;
  for (const BufferExtent& extent : snapshot->write_buffers()) cells += extent.fill.cells;
  warn_on_stderr(fmt::format("{} unflushed steps{} and {} priority updates are lost: {}",
                             snapshot->uncommitted_steps(),
                             cells > 0 ? fmt::format(", {} updated values", cells) : "",
                             parts_.priorities.updates_pending(), cause.what()));
} catch (...) {
  std::fputs("replaydb: unflushed changes are lost\n", stderr);  // there is no memory to say more
}

size_t Writer::update_priorities(std::span<const int64_t> ids, std::span<const double> values) {
  constexpr size_t kChunk = 16384;
  check_writable();
  const Lock calls(calls_);
  const PriorityScale scale = parts_.priorities.check(*parts_.readers.committed(), values);
  if (ids.empty()) return 0;
  become_writer();
  std::vector<StepMasses::Update> updates(std::min(ids.size(), kChunk));
  size_t applied = 0;
  for (size_t first = 0; first < ids.size(); first += kChunk) {
    const auto update_chunk = [&](Rows& rows, const Priorities::Access& access) {
      const size_t count = std::min(kChunk, ids.size() - first);
      // Apart from the powers below, so that the CPU overlaps the lookups.
      for (size_t i = 0; i < count; ++i) {
        const RowRef place = rows.find(ids[first + i]);
        updates[i].seq = place && rows.snapshot().is_live(place.seq()) ? place.seq() : UINT64_MAX;
      }
      size_t live = 0;
      double largest = 0;
      for (size_t i = 0; i < count; ++i) {
        if (updates[i].seq == UINT64_MAX) continue;
        updates[live++] = {updates[i].seq, scale.mass(values[first + i])};
        largest = std::max(largest, values[first + i]);
      }
      access.masses().update(rows.snapshot(), std::span(updates).first(live));
      parts_.priorities.raise_largest(rows.snapshot().committed(), largest);
      return live;
    };
    wait_for_room(std::min(parts_.budget.backlog_limit(), 4 * kUpdateBytesPerCommit));
    applied += parts_.readers.read([&](ReadScope& scope) {
      return scope.with_priorities(
          [&](const Priorities::Access& access) { return update_chunk(scope.rows(), access); });
    });
    parts_.committer.note_change();
    if (backlog_.crowded()) parts_.committer.wake();
  }
  return applied;
}

}  // namespace replaydb
