#pragma once

#include "sampling/source.h"
#include "shared/rate_limiter.h"
#include "write/add_request.h"
#include "write/appender.h"
#include "write/backlog.h"
#include "write/sigterm.h"

namespace replaydb {

// Takes the calls that change a store through one handle. It owns the converter, the Appender, the Editor and
// the Backlog, and gives the Committer its work. Thread-safe: those calls take turns, and never wait for a
// read.
class Writer {
 public:
  // All of these must outlive it.
  struct Parts {
    const Path& directory;
    const Options& options;
    Contents& contents;
    Priorities& priorities;
    ReaderPool& readers;
    Committer& committer;
    Cache& cache;
    MemoryBudget& budget;
    SharedIndex& index;
    const Locks& locks;
    RateLimiter* limiter;  // or null
  };
  // Whether other processes may have the right to write during a change.
  enum class Access { shared, exclusive };

  // What close() does with the changes that it cannot commit.
  enum class Uncommitted { keep_and_throw, discard, report_loss };

  explicit Writer(Parts parts);
  ~Writer() { parts_.committer.stop(); }
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

  void check_writable() const;
  // `ids` has -1 for each step, and gets the ids of those that are not skipped.
  void add(const AddRequest& request, std::span<int64_t> ids);
  size_t update(const UpdateRequest& request);
  // The same for what another process has checked and encoded. `additions` has no values, and the schema must
  // stay as it is meanwhile.
  using EncodedSteps = std::function<EncodedStep(size_t step)>;
  void add_encoded(const AddRequest& request, const EncodedSteps& steps);
  size_t update_encoded(std::span<const int64_t> ids,
                        const std::function<std::span<const EncodedValue>(size_t index)>& values_of);
  [[nodiscard]] uint64_t position_of(uint64_t sender);
  void end_episode(std::optional<int64_t> stream);
  size_t update_priorities(std::span<const int64_t> ids, std::span<const double> values);
  // Whether end_episode() came after this newest step of its stream.
  [[nodiscard]] bool has_cut(const Snapshot& snapshot, const RowHeader& last);

  void flush();
  // On behalf of another handle or the process: a failure is also left for this handle's next call.
  void flush_quietly(double timeout);
  // For a process that is about to die: every later call that would change the store waits for ever.
  void flush_for_good() UNCHECKED_LOCKS;
  void forget_failure() { parts_.committer.forget_failure(); }
  [[nodiscard]] bool has_committed_steps() const { return backlog_.has_committed_steps(); }
  // If it throws, the handle stays open.
  void close(Uncommitted uncommitted);
  // Says on stderr what is not committed, and why; once.
  void report_loss(const std::exception& cause) noexcept;
  // Whether this process has reported a loss, other than that of a store which was deleted.
  static bool has_lost_changes();
  static void note_lost_changes();

  // Held through each call that changes the store, also while that waits.
  CallMutex& calls() RETURN_CAPABILITY(calls_) { return calls_; }
  void become_writer() REQUIRES(calls_);
  [[nodiscard]] uint32_t slot_number() const { return editor_.slot().number; }  // once it is a writer
  // Commits in the caller's thread, and leaves the backlog as it is.
  void change(const Editor::Change& body, Access access = Access::shared,
              const std::function<void()>& committed = {}) REQUIRES(calls_);
  void note_possible_garbage();  // after a change that failed
  // Whether the open episodes that the store has for this slot will be cut rather than continued.
  [[nodiscard]] bool cuts_stored_streams() REQUIRES(calls_);
  void set_cut_on_resume(bool cut) REQUIRES(calls_) { cut_on_resume_ = cut; }

 private:
  // A call of add() on its way.
  struct Adding {
    const AddRequest& request;
    std::span<int64_t> ids;
    size_t count = ids.size();
    size_t kept = count - std::ranges::count(request.skip, true);
    bool admitted = false;
    uint64_t counted = 0;  // by the limiter, and not added yet
    size_t next_step = 0;
    double unix_time = 0;
    std::optional<float> usual_mass{};
    const EncodedSteps* encoded = nullptr;  // in place of the converter's
  };
  // The limiter admits a call without `calls_`, after which the call starts again.
  enum class Outcome { done, must_be_admitted };
  enum class Pause { none, buffer_sealed, reservation_used_up };

  Outcome try_add(Adding& adding);
  StateRef ensure_schema(Adding& adding) REQUIRES(calls_);
  void admit(Adding& adding);
  void append(Adding& adding, const CommittedState& state) REQUIRES(calls_);
  Pause append_run(Adding& adding, const CommittedState& state) REQUIRES(calls_);
  // The mass of a step that comes without a priority, if the store has masses.
  std::optional<float> note_priorities(const Adding& adding, const CommittedState& state) REQUIRES(calls_);
  void reserve(const std::shared_ptr<const Schema>& replaces, const Schema* schema) REQUIRES(calls_);
  // `change(appender, index)` returns whether it gave the step of that index a value.
  size_t apply_update(std::span<const int64_t> ids, const CommittedState& state, const auto& change)
      REQUIRES(calls_);
  void resume_streams(uint64_t generation) REQUIRES(calls_);
  void wait_for_room(uint64_t limit) REQUIRES(calls_);
  void await_commit(double timeout, Committer::Failure failure);
  [[nodiscard]] bool has_uncommitted();
  uint64_t seal_buffer();
  void leave_slot() REQUIRES(calls_);

  const Parts parts_;
  Editor editor_;
  Backlog backlog_;
  std::atomic<bool> loss_reported_ = false;

  CallMutex calls_;
  StepConverter converter_ GUARDED_BY(calls_);
  StepConverter update_converter_ GUARDED_BY(calls_);
  std::atomic<bool> claimed_ = false;  // it changes under `calls_`
  std::unique_ptr<SigtermGuard> sigterm_guard_ GUARDED_BY(calls_);
  bool has_reserved_ GUARDED_BY(calls_) = false;
  std::optional<uint64_t> resumed_generation_ GUARDED_BY(calls_);
  bool cut_on_resume_ GUARDED_BY(calls_) = true;
  std::pair<double, float> mass_of_largest_ GUARDED_BY(calls_) = {-1, 0};

  FairMutex mutex_{LockRank::writer};  // the committer takes it to seal
  Appender appender_ GUARDED_BY(mutex_);
};

}  // namespace replaydb
