#include <fcntl.h>
#include <unistd.h>

#include "base/warn.h"
#include "storage/audit.h"
#include "store/engine.h"

namespace replaydb {

Engine::Committing::Committing(Engine& engine, double timeout) : engine_(engine) {
  ++engine.changes_waiting_;
  try {
    thread_lock_ = std::unique_lock(engine.committing_);
  } catch (...) {
    --engine.changes_waiting_;
    throw;
  }
  --engine.changes_waiting_;
  process_lock_.emplace(engine.locks_, timeout);
  const std::lock_guard lock(engine.mutex);
  engine.refresh(true);
  engine.frozen_ = true;
}

Engine::Committing::~Committing() {
  const std::lock_guard lock(engine_.mutex);
  engine_.frozen_ = false;
}

void Engine::Committing::thaw() {
  engine_.frozen_ = false;
  engine_.index.announce_commit();
  engine_.polled_at_ = 0;
  engine_.refresh(true);
  engine_.index.publish(engine_.locks_);
}

// A writer takes out the lanes whose locks it finds free, so losing one's own means that the locks are not
// shared.
void Engine::check_slot() const {
  if (slot_committed_ && std::ranges::count(catalog.root().writers, slot_->token, &WriterSlot::token) == 0)
    fail_unseen_writer(catalog.directory());
}

void Engine::commit_edit(Committing& held, const Change& body, const std::function<void()>& committed,
                         Reserve reserve) {
  check_slot();
  const auto attempt = [&] {
    Edit edit(catalog.file(), catalog.root(), pins_);
    edit.being_copied = locks_.held_values();
    std::erase_if(edit.root.writers, [&](const WriterSlot& slot) {
      return slot.token != slot_->token && !locks_.held_by_another(LockRange::writer, slot.number);
    });
    if (std::ranges::count(edit.root.writers, slot_->token, &WriterSlot::token) == 0)
      edit.root.writers.push_back(*slot_);
    if (!edit.root.priorities) edit.root.priorities = wanted_priorities(options);
    body(edit);
    edit.commit();
  };
  try {
    attempt();
  } catch (const CorruptError& error) {
    fail_damaged(catalog.directory(), error.what());
  } catch (const DiskFullError&) {
    if (reserve == Reserve::keep || !release_reserve(catalog.directory())) throw;
    attempt();
  }
  const std::lock_guard lock(mutex);
  slot_committed_ = true;
  if (committed) committed();
  held.thaw();
  if (catalog.root().has_garbage) work_.notify_one();
}

void Engine::become_writer() {
  check_writable();
  if (slot_) return;
  constexpr const char* kRemedy = "use another directory, or open it with shared=True in every writer";
  const Path data = read([&] { return catalog.file().current_path(); });
  if (access(data.c_str(), W_OK) != 0) fail_system(errno, "write", data);
  locks_.check_writers(options.shared, kRemedy);
  const CommitLock no_commits(locks_, options.busy_timeout);
  locks_.check_writers(options.shared, kRemedy);
  auto heartbeat = std::make_unique<Heartbeat>(catalog.directory(), locks_);
  try {
    const File file(data, O_RDONLY);
    file.drop_remote_cache();
    check_before_writing(LmdbReader(file));
  } catch (const CorruptError& error) {
    fail_damaged(catalog.directory(), error.what());
  }
  const auto number = locks_.claim(LockRange::writer, 65536);
  if (!number) fail<BusyError>("store {} has 65536 writers", quote(catalog.directory().native()));
  locks_.claim_writer(options.shared);
  keep_reserve(catalog.directory());
  sync_names(catalog.directory());
  const std::lock_guard lock(mutex);
  committer_ = start_thread("replaydb-commit", [this] { run_committer(); });
  heartbeat_ = std::move(heartbeat);
  slot_ = {*number, Random::entropy() | 1};
  polled_at_ = 0;
  index.activity.writer = 1;
  index.publish(locks_);
}

void Engine::change(const Change& body, bool alone, const std::function<void()>& committed) {
  constexpr const char* kRemedy = "clear and restore need the store to themselves";
  if (alone) locks_.check_writers(false, kRemedy);
  become_writer();
  Committing held(*this, options.busy_timeout);
  if (alone) locks_.check_writers(false, kRemedy);
  commit_edit(held, body, committed);
  may_have_freed_ = true;
}

uint64_t Engine::backlog(bool sealed_only) const {
  uint64_t bytes = priorities.pending.size() * sizeof(Priorities::Update);
  for (const auto& draft : catalog.drafts) bytes += draft->sealed || !sealed_only ? draft->bytes() : 0;
  return bytes;
}

bool Engine::crowded() const {
  if (priorities.pending.empty()) return backlog(true) >= backlog_limit() / 2;
  return backlog(true) >= std::min(backlog_limit() / 4, kUpdateBytesPerCommit);
}

bool Engine::has_uncommitted() const {
  return !catalog.drafts.empty() || !priorities.pending.empty() || appender_.has_unsealed();
}

void Engine::note_change() {
  if (commit_due_ != kForever || options.commit_interval == kForever) return;
  // A little early, so that the commit is done in time.
  commit_due_ = monotonic_seconds() + 0.9 * options.commit_interval;
  work_.notify_one();
}

void Engine::wait_for_room(Lock& lock, uint64_t limit) {
  if (failure_) await_commit(lock);
  if (backlog(true) < limit) return;
  work_.notify_one();
  wait_interruptibly(progress_, lock, [&] { return backlog(true) < limit || failure_ || closed_; });
  begin_call();
}

void Engine::await_commit(Lock& lock, double timeout, bool report) {
  if (!has_uncommitted()) return;
  committing_.refuse_reentry();
  const uint64_t request = ++flush_requests_;
  const uint64_t failures = failures_;
  const double deadline = monotonic_seconds() + timeout;
  work_.notify_one();
  wait_interruptibly(progress_, lock, [&] {
    return flushes_done_ >= request || failures_ != failures || closed_ || monotonic_seconds() > deadline;
  });
  if (flushes_done_ >= request) return;
  if (!failure_ || failures_ == failures)
    fail<TimeoutError>("store {} was not flushed in time", quote(catalog.directory().native()));
  failure_reported_ |= report;
  std::rethrow_exception(failure_);
}

void Engine::flush_quietly(double timeout) {
  Lock lock(mutex);
  if (!closed_) await_commit(lock, timeout, false);
}

void Engine::flush() {
  Lock lock(mutex);
  if (closed_ || failure_) begin_call();
  await_commit(lock);
}

void Engine::run_committer() {
  Lock lock(mutex);
  uint64_t serving = 0;  // flush requests up to this one wait for the drafts and updates below
  uint64_t last_draft = 0;
  uint64_t last_update = 0;
  bool draining = false;
  double pause_until = 0;
  double sweep_after = 0;
  while (!stopping_) {
    const double now = monotonic_seconds();
    const bool asked = flush_requests_ > serving;
    const bool paused = now < pause_until;
    try {
      if (!draining && (asked || (now >= commit_due_ && !paused))) {
        serving = flush_requests_;
        commit_due_ = kForever;
        appender_.seal();
        last_draft = appender_.newest_draft();
        last_update = updates_committed_ + priorities.pending.size();
        draining = true;
      }
      const bool drafts_left = !catalog.drafts.empty() && catalog.drafts.front()->number <= last_draft;
      if (draining && !drafts_left && (priorities.pending.empty() || updates_committed_ >= last_update)) {
        draining = false;
        flushes_done_ = serving;
        failure_ = nullptr;
        progress_.notify_all();
        continue;
      }
      const bool crowded = this->crowded();
      const bool sweeping = catalog.root().has_garbage && changes_waiting_ == 0 && now >= sweep_after;
      if (!draining && (paused || !(crowded || sweeping))) {
        const double until =
            paused ? pause_until : std::min(commit_due_, now + (catalog.root().has_garbage ? 0.01 : 3600));
        work_.wait_for(lock, std::chrono::duration<double>(until - now));
        continue;
      }
      // Updates can only follow their steps.
      if (crowded && !priorities.pending.empty()) appender_.seal();
      lock.unlock();
      const bool only_sweeping = !draining && !crowded;
      try {
        if (!only_sweeping) commit_or_make_room();
        if (only_sweeping && !sweep()) sweep_after = monotonic_seconds() + 0.2;
      } catch (const Error&) {
        if (!only_sweeping) throw;
        pause_until = monotonic_seconds() + 1;
      }
      lock.lock();
    } catch (...) {
      if (!lock) lock.lock();
      if (!failure_) failure_reported_ = false;
      failure_ = std::current_exception();
      ++failures_;
      serving = flush_requests_;
      draining = false;
      commit_due_ = pause_until = monotonic_seconds() + 1;
    }
    progress_.notify_all();
  }
}

// Returns false if it must wait for a copy to end.
bool Engine::sweep() {
  if (!locks_.held_values().empty()) return false;
  Committing held(*this, 0.2);  // it can wait for another time, and close() should not wait for it
  commit_edit(held, [](Edit&) {});
  return true;
}

// Deleted pages can be used two commits later.
void Engine::sweep_all() {
  for (int clean = 0; clean < 3;) {
    Committing held(*this, options.busy_timeout);
    commit_edit(held, [](Edit& edit) { edit.being_copied = {}; });  // a copy can start again
    const std::lock_guard lock(mutex);
    clean = catalog.root().has_garbage ? 0 : clean + 1;
  }
}

void Engine::commit_or_make_room() {
  // On a copy-on-write disk the sweep needs room as the steps do, so pages may be discarded for each.
  constexpr int kLastAttempt = 3;
  for (int attempt = 0;; ++attempt) {
    try {
      if (attempt > 0) sweep_all();
      return commit_drafts();
    } catch (const DiskFullError&) {
      const bool hopeless = attempt == 0 && !may_have_freed_.exchange(false) && locks_.held_values().empty();
      if (hopeless || attempt == kLastAttempt) throw;
    }
    if (attempt == 0) continue;
    const Committing held(*this, options.busy_timeout);
    discard_free_pages(catalog.file().current_path());
  }
}

void Engine::commit_drafts() {
  Committing held(*this, options.busy_timeout);
  std::optional<AppendCommit> commit;
  {
    const std::lock_guard lock(mutex);
    account();
    commit.emplace(catalog, priorities, options.memory);
  }
  keep_reserve(catalog.directory());
  uint64_t next_serial = 0;
  const auto write = [&](Edit& edit) {
    commit->write(edit, *slot_, cache, image_);
    next_serial = edit.root.next_serial;
  };
  const auto committed = [&] {
    priorities.pending.erase(priorities.pending.begin(),
                             priorities.pending.begin() + static_cast<ptrdiff_t>(commit->updates()));
    updates_committed_ += commit->updates();
    priorities.skip_log_to(next_serial);
  };
  commit_edit(held, write, committed, Reserve::keep);
  const std::lock_guard lock(mutex);
  commit->hand_over_regions(catalog);
}

void Engine::stop_committer() {
  {
    const std::lock_guard lock(mutex);
    stopping_ = closed_ = true;
  }
  work_.notify_one();
  progress_.notify_all();
  if (committer_.joinable()) committer_.join();
}

void Engine::close() {
  const std::lock_guard writing(writing_);
  std::exception_ptr failure;
  try {
    Lock lock(mutex);
    if (closed_) return;
    await_commit(lock);
  } catch (const Error&) {
    failure = std::current_exception();
  }
  stop_committer();
  if (failure) std::rethrow_exception(failure);
  if (appender_.reservation().end_id == 0) return;
  try {
    // Tidying only: the next writer copes without it.
    const CommitLock quick(locks_, 0.1);
    const std::lock_guard lock(mutex);
    refresh(true);
    check_slot();
    Edit edit(catalog.file(), catalog.root(), pins_);
    edit.being_copied = locks_.held_values();
    std::erase_if(edit.root.writers, [&](const WriterSlot& slot) { return slot.token == slot_->token; });
    appender_.reservation().give_back(edit.root);
    edit.commit();
    index.announce_commit();
  } catch (const Error&) {
    return;
  }
}

void Engine::report_loss(const std::exception& cause) {
  const std::lock_guard lock(mutex);
  if (std::exchange(loss_reported_, true)) return;
  warn_on_stderr(fmt::format("{} unflushed steps and {} priority updates are lost: {}",
                             catalog.end_seq() - catalog.version().end_seq, priorities.pending.size(),
                             cause.what()));
}

Engine::~Engine() { stop_committer(); }

}  // namespace replaydb
