#include "write/writer.h"

// The Writer's path from update() to the Appender, and from update_priorities() to the Priorities.
namespace replaydb {
namespace {

constexpr size_t kIdsPerLookup = 4096;

// Counts the distinct ones among some of a call's ids. The ids of a large call mostly ascend, and can then be
// counted without a table.
class DistinctIds {
 public:
  explicit DistinctIds(std::span<const int64_t> all)
      : all_(all),
        seen_(std::ranges::adjacent_find(all, std::greater_equal()) == all.end() ? 0 : 2 * all.size(),
              kFree) {}

  void add(size_t index) {
    if (!seen_.empty()) {
      size_t slot = (all_[index] * uint64_t{0x9e3779b97f4a7c15} >> 32) * seen_.size() >> 32;
      for (; seen_[slot] != kFree; slot = slot + 1 < seen_.size() ? slot + 1 : 0) {
        if (all_[seen_[slot]] == all_[index]) return;
      }
      seen_[slot] = index;
    }
    ++count_;
  }
  [[nodiscard]] size_t count() const { return count_; }

 private:
  static constexpr uint32_t kFree = UINT32_MAX;

  std::span<const int64_t> all_;
  std::vector<uint32_t> seen_;  // a hash table of indices in `all_`
  size_t count_ = 0;
};

}  // namespace

// `change(appender, index)` returns whether it gave the step of `ids[index]` a value.
size_t Writer::apply_update(std::span<const int64_t> ids, const CommittedState& state, const auto& change) {
  resume_streams(state.generation);
  DistinctIds changed(ids);
  std::vector<size_t> live;  // indices of ids
  for (size_t first = 0; first < ids.size(); first += kIdsPerLookup) {
    read([&](Rows& rows) {
      live.clear();
      for (size_t i = first; i < std::min(first + kIdsPerLookup, ids.size()); ++i) {
        if (rows.find_live(ids[i])) live.push_back(i);
      }
    });
    for (auto next = live.begin(); next != live.end();) {
      // Within a call, the wait begins only far past the limit, so that most calls change all their steps or
      // none.
      const bool is_start = first == 0 && next == live.begin();
      if (!is_start) check_interrupt();
      committer_.wait_for_room(budget_.backlog_limit() + (is_start ? 0 : budget_.backlog_limit() / 2));
      Lock lock(appender_mutex_);
      appender_.use_schema(state.schema);
      committer_.note_change();
      const uint64_t sealed = appender_.buffers_sealed();
      for (; next != live.end() && appender_.buffers_sealed() == sealed; ++next) {
        if (change(appender_, *next)) changed.add(*next);
      }
      appender_.publish();
      const bool has_sealed = appender_.buffers_sealed() != sealed;
      lock.unlock();
      if (has_sealed) committer_.wake();
    }
  }
  return changed.count();
}

size_t Writer::update(const UpdateRequest& request) {
  check_writable();
  const Lock calls(calls_);
  for (;;) {
    const StateRef state = fresh_state();
    const Schema& schema = *state->schema;
    const UpdateValues values(request, schema);
    values.validate(schema, resources_.options, update_converter_);
    if (request.only_check || request.ids.empty()) return 0;
    if (const auto revealed = with_revealed(schema, update_converter_)) {
      commit([&](Edit& edit, const Snapshot& snapshot) {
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
  return apply_update(ids, *fresh_state(), [&](Appender& appender, size_t index) {
    return appender.update(ids[index], values_of(index));
  });
}

size_t Writer::update_priorities(std::span<const int64_t> ids, std::span<const double> values) {
  constexpr size_t kChunk = 16384;
  check_writable();
  const Lock calls(calls_);
  const PriorityScale scale = priorities_.check(*fresh_state(), values);
  if (ids.empty()) return 0;
  become_writer();
  std::vector<StepMasses::Update> updates(std::min(ids.size(), kChunk));
  size_t applied = 0;
  for (size_t first = 0; first < ids.size(); first += kChunk) {
    const auto update_chunk = [&](Rows& rows, const Priorities::Access& access) {
      const size_t count = std::min(kChunk, ids.size() - first);
      // The lookups have a loop of their own, apart from computing the masses, so that the CPU overlaps them.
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
      priorities_.raise_largest(rows.snapshot().committed(), largest);
      return live;
    };
    committer_.wait_for_room(std::min(budget_.backlog_limit(), 4 * kPriorityBytesPerCommit));
    check_usable();
    applied += snapshots_.read([&] {
      const Priorities::Access access(priorities_);
      const Uninterruptible mutex_is_held;
      SnapshotRows rows(snapshots_.cache(), *access.snapshot());
      return update_chunk(rows, access);
    });
    committer_.note_change();
    if (committer_.is_crowded()) committer_.wake();
  }
  return applied;
}

}  // namespace replaydb
