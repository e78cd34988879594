#include "write/update_request.h"
#include "write/writer.h"

// The Writer's way from a call of update() to the Appender.
namespace replaydb {
namespace {

constexpr size_t kIdsPerLookup = 4096;

// Ids mostly ascend in a call that is large, and then need no list.
class DistinctIds {
 public:
  explicit DistinctIds(std::span<const int64_t> all)
      : ascend_(std::ranges::adjacent_find(all, std::greater_equal()) == all.end()) {}

  void add(int64_t id) { ascend_ ? void(++count_) : listed_.push_back(id); }
  size_t count() {
    std::ranges::sort(listed_);
    return count_ + (std::unique(listed_.begin(), listed_.end()) - listed_.begin());
  }

 private:
  bool ascend_;
  size_t count_ = 0;
  std::vector<int64_t> listed_;
};

}  // namespace

size_t Writer::apply_update(std::span<const int64_t> ids, const CommittedState& state, const auto& change) {
  resume_streams(state.generation);
  DistinctIds changed(ids);
  std::vector<size_t> live;  // indices of ids
  for (size_t first = 0; first < ids.size(); first += kIdsPerLookup) {
    parts_.readers.read([&](ReadScope& scope) {
      live.clear();
      for (size_t i = first; i < std::min(first + kIdsPerLookup, ids.size()); ++i) {
        if (scope.rows().find_live(ids[i])) live.push_back(i);
      }
    });
    for (auto next = live.begin(); next != live.end();) {
      // It waits only far past the limit, so that most calls change all or nothing.
      const bool is_start = first == 0 && next == live.begin();
      if (!is_start) check_interrupt();
      wait_for_room(parts_.budget.backlog_limit() + (is_start ? 0 : parts_.budget.backlog_limit() / 2));
      Lock lock(mutex_);
      appender_.use_schema(state.schema);
      parts_.committer.note_change();
      const uint64_t sealed = appender_.buffers_sealed();
      for (; next != live.end() && appender_.buffers_sealed() == sealed; ++next) {
        if (change(appender_, *next)) changed.add(ids[*next]);
      }
      appender_.publish();
      const bool has_sealed = appender_.buffers_sealed() != sealed;
      lock.unlock();
      if (has_sealed) parts_.committer.wake();
    }
  }
  return changed.count();
}

size_t Writer::update(const UpdateRequest& request) {
  check_writable();
  const Lock calls(calls_);
  for (;;) {
    const StateRef state = parts_.readers.committed();
    const Schema& schema = *state->schema;
    const UpdateValues values(request, schema);
    values.validate(schema, parts_.options, update_converter_);
    if (request.only_check || request.ids.empty()) return 0;
    if (const auto revealed = with_revealed(schema, update_converter_)) {
      change([&](Edit& edit, const Snapshot& snapshot) {
        if (snapshot.schema() == state->schema) edit.change_schema(schema, *revealed);
      });
    } else if (!claimed_) {
      become_writer();  // until then, another process could replace the steps and their fields
    } else {
      return apply_update(request.ids, *state, [&](Appender& appender, size_t index) UNCHECKED_LOCKS {
        return appender.update(request.ids[index], update_converter_.convert(index), values.columns);
      });
    }
  }
}

size_t Writer::update_encoded(std::span<const int64_t> ids,
                              const std::function<std::span<const EncodedValue>(size_t index)>& values_of) {
  const Lock calls(calls_);
  become_writer();
  return apply_update(ids, *parts_.readers.committed(), [&](Appender& appender, size_t index) {
    return appender.update(ids[index], values_of(index));
  });
}

}  // namespace replaydb
