#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <vector>

namespace replaydb::test {

// A History is the model for calls that overlap. It knows when each call began and ended, and says whether
// some order of the calls explains what a read saw. Steps are named by their `t`. Only one thread may use it
// at a time.
class History {
 public:
  static constexpr uint64_t kNever = UINT64_MAX;
  using Steps = std::vector<int64_t>;

  struct Call {
    uint64_t began = 0;
    uint64_t ended = kNever;
    [[nodiscard]] bool precedes(const Call& other) const { return ended < other.began; }
  };
  struct Step {
    Call add;
    int thread = 0;
    int handle = 0;  // Each Store::open gets a new number.
    uint64_t flushed = kNever;
    Call update{kNever};  // This is the last update of the step's priority that was applied.
  };
  // A replacement is a clear or a restore, with the steps that it leaves in the store.
  struct Replacement {
    Call call;
    Steps steps;
  };

  explicit History(size_t capacity) : capacity_(capacity) { replacements.push_back({{0, 0}, {}}); }

  Call begin() { return {++clock_}; }
  void end(Call& call) { call.ended = ++clock_; }

  // Marks the steps that `handle` added before the flush as flushed. The handle -1 stands for all handles.
  void note_flush(const Call& flush, int handle) {
    for (auto& [t, step] : steps) {
      if ((handle == -1 || step.handle == handle) && step.add.precedes(flush))
        step.flushed = std::min(step.flushed, flush.ended);
    }
  }

  // Returns whether `seen` can be all of the store's steps, oldest first.
  [[nodiscard]] bool explains(const Steps& seen, const Call& read, int handle) const {
    return seen.size() <= capacity_ && std::set(seen.begin(), seen.end()).size() == seen.size() &&
           in_some_generation(read,
                              [&](const Replacement& start) { return explains(start, seen, read, handle); });
  }

  // Returns whether all of `drawn` can have been in the store at once.
  [[nodiscard]] bool allows(const Steps& drawn, const Call& read) const {
    return in_some_generation(read, [&](const Replacement& start) {
      return std::ranges::all_of(
          drawn, [&](int64_t t) { return std::ranges::count(start.steps, t) > 0 || may_follow(t, start); });
    });
  }

  [[nodiscard]] bool follows_every_replacement(const Call& call) const {
    return call.began != kNever && std::ranges::all_of(replacements, [&](const Replacement& each) {
             return each.call.precedes(call);
           });
  }

  [[nodiscard]] bool overlaps_a_replacement(const Call& call) const {
    return std::ranges::any_of(replacements, [&](const Replacement& each) {
      return !each.call.precedes(call) && !call.precedes(each.call);
    });
  }

  std::map<int64_t, Step> steps;
  std::deque<Replacement> replacements;

 private:
  bool in_some_generation(const Call& read, const auto& holds) const {
    return std::ranges::any_of(replacements, [&](const Replacement& start) {
      const auto ends_it = [&](const Replacement& later) {
        return start.call.precedes(later.call) && later.call.precedes(read);
      };
      return !read.precedes(start.call) && std::ranges::none_of(replacements, ends_it) && holds(start);
    });
  }

  [[nodiscard]] bool may_follow(int64_t t, const Replacement& start) const {
    return steps.contains(t) && !steps.at(t).add.precedes(start.call);
  }

  [[nodiscard]] bool explains(const Replacement& start, const Steps& seen, const Call& read,
                              int handle) const {
    const bool full = seen.size() == capacity_;
    const auto added =
        std::ranges::find_if(seen, [&](int64_t t) { return std::ranges::count(start.steps, t) == 0; });
    const auto kept = static_cast<size_t>(added - seen.begin());
    if ((!full && kept != start.steps.size()) ||
        !std::equal(seen.begin(), added, start.steps.end() - static_cast<ptrdiff_t>(kept)))
      return false;
    // A run has the first and the last step that the read saw of one thread and handle. No step between those
    // two may be missing.
    std::map<std::pair<int, int>, std::pair<int64_t, int64_t>> runs;
    for (auto t = added; t != seen.end(); ++t) {
      if (!may_follow(*t, start)) return false;
      auto& [first, last] =
          runs.try_emplace({steps.at(*t).thread, steps.at(*t).handle}, *t, *t).first->second;
      if (std::exchange(last, *t) > *t) return false;
    }
    return std::ranges::all_of(steps, [&](const auto& item) {
      const auto& [t, step] = item;
      if (!start.call.precedes(step.add) || std::ranges::count(seen, t) > 0) return true;
      const auto run = runs.find({step.thread, step.handle});
      const bool may_be_evicted = full && kept == 0 && (run == runs.end() || t < run->second.first);
      const bool must_show = (step.handle == handle && step.add.precedes(read)) ||
                             step.flushed < read.began || (run != runs.end() && t < run->second.second);
      return may_be_evicted || !must_show;
    });
  }

  size_t capacity_;
  uint64_t clock_ = 0;
};

}  // namespace replaydb::test
