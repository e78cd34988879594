#pragma once

#include <exception>

#include "base/random.h"
#include "base/waiting.h"
#include "index/heartbeat.h"
#include "index/shared_index.h"
#include "read/gather.h"
#include "replaydb/store.h"
#include "sampling/source.h"
#include "sampling/windows.h"
#include "storage/directory.h"
#include "store/adapters.h"
#include "write/append_commit.h"
#include "write/appender.h"

namespace replaydb {

// What one call adds.
struct Additions {
  std::span<const Value> values;
  bool several = false;
  std::optional<int64_t> stream;  // unset: by `streams`, or else by row
  std::span<const int64_t> streams{};
  std::span<const bool> skip{};
  std::span<const double> priorities{};
};

// The state of an open handle in one process.
//
// Lock order: `writing` (a caller's change, held while it waits), the commit lock (between threads, then
// between processes), `mutex` (everything in memory; never held while waiting).
class Engine {
 public:
  Engine(const Path& directory, Options wanted);
  ~Engine();

  // Runs `body` under `mutex` on current contents, again if another process removes what it is reading.
  decltype(auto) read(auto&& body) {
    for (bool stale = false;; stale = true, check_interrupt()) {
      const std::lock_guard lock(mutex);
      begin_call(stale);
      try {
        return body();
      } catch (const SegmentError& error) {
        refresh(true);
        if (catalog.by_serial(error.serial) != nullptr || error.serial == 0) report_damage(error);
      } catch (const CorruptError& error) {
        report_damage(error);
      } catch (const StaleView&) {
        continue;
      }
    }
  }

  // engine.cpp
  Batch draw(const Request& request);
  Batch gather(Array seqs, const FieldNames& fields);  // under read()
  Selector selector();                                 // likewise
  Masses masses();                                     // likewise
  Stats stats();
  [[nodiscard]] bool has_cut(const RowHeader& last) const {
    return !resume_streams_ && appender_.has_cut(last);
  }
  void record_wait(double seconds);
  [[nodiscard]] bool is_sibling_of(const Engine& other) const;
  void account();  // under `mutex`: fits the cache to what the rest leaves of the budget

  // limiting.cpp; for a handle with a limiter
  void admit_samples(uint64_t samples);
  void uncount(SharedIndex::LimiterCounts unused);  // what was admitted for a call that then failed

  // adding.cpp
  void add(const Additions& additions);
  void end_episode(std::optional<int64_t> stream);
  size_t update_priorities(std::span<const int64_t> ids, std::span<const double> values);

  // committing.cpp
  void flush();
  // On behalf of another handle or the process: a failure is also left for this handle's next call.
  void flush_quietly(double timeout);
  void close();
  // Says on stderr what is not committed, and why; once.
  void report_loss(const std::exception& cause);

  // versions.cpp
  CheckpointRecord checkpoint(const std::optional<std::string>& name, std::optional<ByteSpan> state);
  CheckpointRecord restore(const std::optional<std::string>& name, bool cut);
  std::vector<CheckpointRecord> checkpoints();
  void drop_checkpoint(const std::string& name);
  void clear(bool with_checkpoints);
  void resize(uint64_t capacity);
  // The other handles of this process on the same store.
  std::function<std::vector<std::shared_ptr<Engine>>()> siblings;

  const Options options;
  FairMutex mutex;
  Cache cache;
  Catalog catalog;
  Rows rows{catalog, cache};
  ArrayPool arrays;
  Gatherer gatherer{rows, arrays};
  Windows windows{rows};
  Priorities priorities;
  SharedIndex index;
  uint64_t seed;
  uint64_t draws = 0;
  uint64_t prefetch_bytes = 0;
  std::atomic<uint64_t> epoch = 0;

 private:
  using Lock = std::unique_lock<FairMutex>;
  using Change = std::function<void(Edit&)>;

  // The commit lock, with the catalog current and frozen.
  class Committing {
   public:
    Committing(Engine& engine, double timeout);
    ~Committing();
    void thaw();  // under `mutex`: shows the commit

   private:
    Engine& engine_;
    std::unique_lock<CallMutex> thread_lock_;
    std::optional<CommitLock> process_lock_;
  };

  void begin_call(bool stale = false);
  void refresh(bool force);
  [[noreturn]] void report_damage(const CorruptError& error);
  void check_settings() const;
  void check_writable() const;
  [[nodiscard]] uint64_t other_bytes() const;
  [[nodiscard]] uint64_t backlog_limit() const { return replaydb::backlog_limit(options.memory); }
  [[nodiscard]] uint64_t backlog(bool sealed_only = false) const;
  [[nodiscard]] bool crowded() const;  // enough is waiting to be worth a commit
  Batch draw_steps(const Request& request, Random& random, std::span<const size_t> leaves);
  Batch draw_sequences(const Request& request, Random& random, std::span<const size_t> leaves);

  // Counts the call, and says whether it may go on. `ahead` is by how many samples the inserts were.
  using LimiterGate = std::function<bool(uint64_t size, double ahead, SharedIndex::LimiterCounts&)>;
  void join_limiter();
  void wait_for_limiter(const char* who, const LimiterGate& admit);
  uint64_t admit_inserts(uint64_t count);  // returns how many it counted

  std::unique_ptr<Schema> validate(const Schema& stored, const Additions& additions, size_t count);
  // `counted` goes up by what the limiter admits, and down by what is added.
  void add_counted(const Additions& additions, size_t count, uint64_t& counted);
  void prepare_to_append(const std::shared_ptr<const Schema>& replaces, const Schema* schema);
  void append_all(Lock& lock, const Additions& additions, size_t count, uint64_t& counted);
  void resume_streams();

  // All of these need `writing`.
  void become_writer();
  void change(const Change& body, bool alone = false, const std::function<void()>& committed = {});
  void replace_live(const Change& body, const std::function<void()>& committed = {});
  void wait_for_room(Lock& lock, uint64_t limit);

  // The reserve is for deletions on a full disk.
  enum class Reserve { may_use, keep };
  void commit_edit(Committing& held, const Change& body, const std::function<void()>& committed = {},
                   Reserve reserve = Reserve::may_use);
  void check_slot() const;
  void note_change();
  void await_commit(Lock& lock, double timeout = kForever, bool report = true);
  void run_committer();
  bool sweep();
  void sweep_all();
  void commit_or_make_room();
  void commit_drafts();
  void stop_committer();
  [[nodiscard]] bool has_uncommitted() const;

  CallMutex writing_;
  CallMutex committing_;
  Locks locks_;
  std::unique_ptr<Heartbeat> heartbeat_;
  Appender appender_{catalog, rows, options.memory};
  StepConverter converter_;
  Pins pins_;
  SegmentImage image_;
  const size_t cpus_;
  std::optional<uint64_t> commit_mark_;
  double polled_at_ = 0;
  std::optional<WriterSlot> slot_;  // once it has the right to write
  bool slot_committed_ = false;
  bool loss_reported_ = false;
  bool resume_streams_ = true;
  bool cut_on_resume_ = true;
  bool frozen_ = false;  // it holds the commit lock and reads the catalog without `mutex`
  bool closed_ = false;

  std::thread committer_;
  std::condition_variable_any work_;
  std::condition_variable_any progress_;
  double commit_due_ = kForever;
  uint64_t updates_committed_ = 0;
  uint64_t flush_requests_ = 0;
  uint64_t flushes_done_ = 0;
  uint64_t failures_ = 0;
  std::exception_ptr failure_;  // of the last commit
  bool failure_reported_ = false;
  bool stopping_ = false;
  std::atomic<int> changes_waiting_ = 0;
  std::atomic<bool> may_have_freed_ = false;
};

// Checks the options, and creates the store if they ask for that.
void prepare_directory(const Path& directory, const Options& options);
std::optional<PrioritySettings> wanted_priorities(const Options& options);
// Throws SchemaError with the budget that such steps need.
void check_budget(const Options& options, uint64_t step_bytes, uint64_t scratch_bytes);

Checkpoint describe(const CheckpointRecord& record);
void read_state(const Path& directory, const Checkpoint& checkpoint,
                const std::function<void(ByteSpan)>& consume);

}  // namespace replaydb
