#pragma once

#include "gather/rows.h"
#include "shared/rate_limiter.h"
#include "write/add_request.h"
#include "write/committer.h"
#include "write/sigterm.h"
#include "write/update_request.h"

namespace replaydb {

// Takes the calls that change a store through one handle. The Writer checks each call and gives its values to
// the Appender, whose write buffers the Committer then commits in the background. The Writer owns the
// Appender and the Committer. Thread-safe: the calls take turns. Only update_priorities() may wait for a
// draw, while that draw selects its steps.
//
// One add() goes this way:
// 1. writer_add.cpp checks the steps against the schema with a StepConverter (schema/input.h), and waits
//    for the rate limiter and for room in the backlog.
// 2. The Appender has a StepEncoder (codec/) encode each step into the open WriteBuffer (snapshot/), and
//    publishes the buffer to Snapshots. The handle can now draw the steps, and add() returns.
// 3. The Committer's thread seals the buffer and takes the commit lock (committer_work.cpp). An AppendCommit
//    puts the buffer into an Edit (lmdb/) as a segment.
// 4. CommitScope::commit() (committer_lock.cpp) commits that Edit, which is one LMDB transaction. Snapshots
//    then loads the commit in place of the buffer.
// One update() begins in writer_update.cpp and goes the same way, but as cells, which the AppendCommit gives
// to an UpdateWriter (updates/).
class Writer {
 public:
  // Whether other processes may have the right to write during a change.
  enum class Access { shared, exclusive };
  // What close() does with the changes that it cannot commit.
  enum class Uncommitted { keep_and_throw, discard, report_loss };

  // The arguments must outlive the Writer. `limiter` may be null.
  Writer(HandleResources& resources, Snapshots& snapshots, Priorities& priorities, RateLimiter* limiter);

  // Throws if the handle is closed, and once after a background commit has failed. Every call of the handle
  // begins with this check, reads too.
  void check_usable() { committer_.check_usable(); }
  // These two methods run check_usable(), and then look for new commits.
  StateRef fresh_state();
  SnapshotRef fresh_snapshot();
  void check_writable() const;

  // `ids` has -1 for each step, and gets the ids of the steps that are not skipped.
  void add(const AddRequest& request, std::span<int64_t> ids);
  // These two methods return how many live steps they changed.
  size_t update(const UpdateRequest& request);
  size_t update_priorities(std::span<const int64_t> ids, std::span<const double> values);
  void end_episode(std::optional<int64_t> stream);
  // Whether end_episode() came after `last`, which is the newest step of its stream.
  [[nodiscard]] bool has_cut(const Snapshot& snapshot, const RowHeader& last);

  // A shard's add() and update(), for values that another process has checked and encoded. `request` has no
  // values, and the schema may not change during the call.
  using EncodedSteps = std::function<EncodedStep(size_t step)>;
  void add_encoded(const AddRequest& request, const EncodedSteps& steps);
  size_t update_encoded(std::span<const int64_t> ids,
                        const std::function<std::span<const EncodedValue>(size_t index)>& values_of);
  [[nodiscard]] uint64_t position_of(uint64_t sender);  // how many steps of that sender were added

  void flush();
  // Flushes on behalf of another handle or the process. A failure is thrown here, and again by this handle's
  // next call.
  void flush_quietly(double timeout);
  void flush_before_fork();
  // For a process that is about to die: every later call that would change the store waits for ever.
  void flush_and_block() UNCHECKED_LOCKS;
  void forget_failure() { committer_.forget_failure(); }
  [[nodiscard]] bool has_committed_steps() const { return committer_.has_committed_steps(); }
  // If close() throws, the handle stays open.
  void close(Uncommitted uncommitted);
  // Says on stderr, once, what is not committed and why.
  void report_loss(const std::exception& cause) noexcept;
  [[nodiscard]] const OpenStore& open_store() const { return snapshots_.open_store(); }

  // The rest is for the calls that commit in the caller's thread, such as checkpoint() and clear().

  // Held through each call that changes the store, also while the call waits.
  CallMutex& calls() RETURN_CAPABILITY(calls_) { return calls_; }
  // Takes the right to write, unless the handle has it already.
  void become_writer() REQUIRES(calls_);
  // Valid after become_writer().
  [[nodiscard]] uint32_t slot_number() const { return committer_.slot().number; }
  // Commits `change` alone: the write buffers stay uncommitted.
  void commit(const Committer::Change& change, Access access = Access::shared,
              const std::function<void()>& on_durable = {}) REQUIRES(calls_);
  // Frees the space of dropped steps in the last segments, if that frees more than it copies. A vacuum only
  // saves space, so it gives up on a store that is full, busy or damaged, and leaves the error for other
  // calls to report.
  void vacuum();
  // Whether the open episodes that the store has for this slot will be cut rather than continued.
  [[nodiscard]] bool cuts_stored_streams() REQUIRES(calls_);
  void set_cut_on_resume(bool cut) REQUIRES(calls_) { cut_on_resume_ = cut; }

 private:
  // How far one call of add() has got.
  struct AddProgress {
    const AddRequest& request;
    std::span<int64_t> ids;
    size_t count = ids.size();
    size_t kept = count - std::ranges::count(request.skip, true);
    bool admitted = false;  // by the limiter
    uint64_t counted = 0;   // the steps that the limiter has counted, and that are not added yet
    size_t next_step = 0;
    uint64_t ticks = 0;
    std::optional<float> default_mass{};
    const EncodedSteps* encoded = nullptr;  // in place of the converter's steps
  };
  // Why a run of appended steps has ended.
  enum class Pause { none, buffer_sealed, reservation_used_up };

  // Runs `body(rows)` on a fresh snapshot, and again if a commit has deleted what the body needed.
  decltype(auto) read(auto&& body) {
    check_usable();
    return snapshots_.read([&] {
      const SnapshotRef snapshot = snapshots_.current();
      SnapshotRows rows(snapshots_.cache(), *snapshot);
      return body(rows);
    });
  }

  bool try_add(AddProgress& adding);
  StateRef ensure_schema(AddProgress& adding) REQUIRES(calls_);
  void wait_for_limiter(AddProgress& adding);
  void append(AddProgress& adding, const CommittedState& state) REQUIRES(calls_);
  Pause append_run(AddProgress& adding, const CommittedState& state) REQUIRES(calls_);
  std::optional<float> note_priorities(const AddProgress& adding, const CommittedState& state)
      REQUIRES(calls_);
  void reserve(const std::shared_ptr<const Schema>& replaces, const Schema* schema) REQUIRES(calls_);
  size_t apply_update(std::span<const int64_t> ids, const CommittedState& state, const auto& change)
      REQUIRES(calls_);
  void resume_streams(uint64_t generation) REQUIRES(calls_);
  void leave_slot() REQUIRES(calls_);

  HandleResources& resources_;
  MemoryBudget& budget_ = *resources_.budget;
  Snapshots& snapshots_;
  Priorities& priorities_;
  RateLimiter* const limiter_;
  std::atomic<bool> loss_reported_ = false;
  // The segments before this serial were read, and were not worth rewriting.
  std::atomic<uint64_t> first_serial_to_vacuum_ = 0;

  CallMutex calls_;
  StepConverter converter_ GUARDED_BY(calls_);
  StepConverter update_converter_ GUARDED_BY(calls_);
  // Whether the handle has the right to write. The flag changes under `calls_`.
  std::atomic<bool> claimed_ = false;
  std::unique_ptr<SigtermGuard> sigterm_guard_ GUARDED_BY(calls_);
  bool has_reserved_ GUARDED_BY(calls_) = false;
  std::optional<uint64_t> resumed_generation_ GUARDED_BY(calls_);
  bool cut_on_resume_ GUARDED_BY(calls_) = true;
  // The largest priority, and its mass.
  std::pair<double, float> mass_of_largest_ GUARDED_BY(calls_) = {-1, 0};

  // The Committer's thread takes this mutex too, to seal a write buffer.
  FairMutex appender_mutex_{LockRank::appender};
  Appender appender_ GUARDED_BY(appender_mutex_);
  Committer committer_;  // last, so that its thread stops first
};

}  // namespace replaydb
