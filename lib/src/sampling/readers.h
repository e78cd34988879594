#pragma once

#include "base/waiting.h"
#include "priority/priorities.h"
#include "sampling/reader.h"
#include "snapshot/contents.h"
#include "write/committer.h"

namespace replaydb {

class Readers;

// One attempt to read: a view, and a Reader that is lent for it. For one thread.
class Reading {
 public:
  explicit Reading(Readers& readers);
  ~Reading();
  Reading(const Reading&) = delete;
  Reading& operator=(const Reading&) = delete;

  [[nodiscard]] const ReadView& view() const { return *view_; }
  [[nodiscard]] Rows& rows() const { return reader_->crew.rows(); }
  [[nodiscard]] Crew& crew() const { return reader_->crew; }
  [[nodiscard]] Gatherer& gatherer() const { return reader_->gatherer; }
  [[nodiscard]] Windows& windows() const { return reader_->windows; }
  [[nodiscard]] EpisodeMemory& episodes() const { return reader_->episodes; }
  [[nodiscard]] const ArrayPool& arrays() const;

  // Lets the crew have that many threads, or as many as the budget has buffers for. It waits while so many
  // other calls are under way that the budget has none even for the caller. Those calls may need any lock, so
  // the caller must hold none.
  void use_threads(size_t threads);
  // Never waits. If it returns false, the crew is the caller alone, and the budget does not count its
  // buffers.
  bool try_to_use_threads(size_t threads);
  // From now on the crew loses the steps that a commit has deleted, and goes on with the rest.
  void accept_losses();

  // Whatever was found in the earlier view is void.
  void use_newest();
  // Runs `body` with the priorities locked. This moves on to the view that they hold for, so whatever was
  // found in the earlier one is void.
  decltype(auto) with_priorities(auto&& body) {
    const Priorities::Access access(priorities_);
    const Uninterruptible mutex_is_held;
    use(access.view());
    return body(access);
  }

 private:
  void use(const ViewRef& view);

  Readers& readers_;
  Priorities& priorities_;
  ViewRef view_;
  Cache::Visit visit_;
  std::unique_ptr<Reader> reader_;
};

// Runs a handle's reads, each on a view and a Reader of its own, and keeps a few Readers for later calls.
// Thread-safe; it holds no lock while a read runs.
class Readers {
 public:
  // All of these must outlive it.
  struct Parts {
    Contents& contents;
    Priorities& priorities;
    Committer& committer;
    Cache& cache;
    MemoryBudget& budget;
    SharedIndex::Activity& activity;
  };

  explicit Readers(Parts parts);

  // These begin a call: they throw if the handle is closed or has a failure to report.
  ViewRef view() {
    begin_call(Contents::Freshness::announced);
    return parts_.contents.views().get();
  }
  StateRef committed() {
    begin_call(Contents::Freshness::announced);
    return parts_.contents.views().committed();
  }
  // Runs `body(reading)`, and again on a newer view if a commit has deleted what it needed.
  decltype(auto) read(auto&& body) {
    for (auto freshness = Contents::Freshness::announced;; freshness = Contents::Freshness::newest) {
      begin_call(freshness);
      fit_cache();
      try {
        Reading reading(*this);
        return body(reading);
      } catch (const SegmentError& error) {
        if (parts_.contents.is_damage(error)) report_damage(error);
      } catch (const CorruptError& error) {
        report_damage(error);
      } catch (const StaleView&) {
        schedule_point("after a stale view");
      }
      check_interrupt();
    }
  }

  // To what the rest leaves of the budget.
  void fit_cache() const;

 private:
  friend class Reading;

  void begin_call(Contents::Freshness freshness) const {
    parts_.committer.check_usable();
    parts_.contents.refresh(freshness);
  }
  [[noreturn]] void report_damage(const CorruptError& error) const;
  std::unique_ptr<Reader> lend();
  bool hire(Reader& reader, size_t helpers, size_t bytes_each);
  void take_back(std::unique_ptr<Reader>& reader) noexcept;  // unless enough are idle

  const Parts parts_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Reader>> idle_ GUARDED_BY(mutex_);
  size_t listed_bytes_ GUARDED_BY(mutex_) = 0;  // of all Readers
  size_t helper_bytes_ GUARDED_BY(mutex_) = 0;  // likewise
  size_t free_callers_ GUARDED_BY(mutex_) = 0;  // the calls under way whose own buffers count for nothing
};

}  // namespace replaydb
