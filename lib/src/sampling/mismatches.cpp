#include "sampling/mismatches.h"

#include "base/random.h"
#include "schema/advice.h"
#include "schema/names.h"

namespace replaydb {
namespace {

// Rows do not say why they begin an episode, so the reason is worked out for a sample of this many steps.
constexpr uint64_t kStepsLookedAt = 128;

// Returns an upper bound, since the first segment may have evicted steps and any segment may have dropped
// steps.
uint64_t most_episode_starts(const Snapshot& snapshot) {
  uint64_t starts = 0;
  snapshot.each_segment(
      [&](const SegmentSummary& block) {
        starts += block.starts;
        return false;
      },
      [&](const SegmentRef& write_buffer) { starts += write_buffer->starts; });
  return starts;
}

// Returns the seq of the stream's next step, if that step begins an episode although no flag has ended the
// episode of step `seq`.
std::optional<int64_t> step_after_cut(Rows& rows, uint64_t seq) {
  const RowRef place = rows.at(seq);
  const RowHeader header = rows.header(place);
  const RowRef next = header.is_last ? RowRef{} : rows.next(place, header);
  if (!next || !rows.snapshot().is_live(next.seq()) || !rows.header(next).is_first) return {};
  return static_cast<int64_t>(next.seq());
}

// Returns the step's value, cast to `dtype`, or nothing if the step lacks the column. A value that the dtype
// cannot hold is not cast, and so equals no cast value.
std::optional<Bytes> value_as(Gatherer& gatherer, const ColumnSpec& column, int64_t seq,
                              std::optional<DType> dtype) {
  const Column batch_column = gatherer.gather({{&seq, 1}}, {1}, {&column.index, 1}, {.must_decode = true})[0];
  if (batch_column.present && !batch_column.present.as<bool>()[0]) return {};
  const Array& value = batch_column.values;
  Bytes cast(dtype ? value.size() * dtype_size(*dtype) : 0);
  if (dtype && cast_items(value.dtype, value.data.get(), *dtype, cast.data(), value.size()) == value.size())
    return cast;
  return Bytes(value.data.get(), value.data.get() + value.bytes());
}

const ColumnSpec* find_mismatch(const Schema& schema, Gatherer& gatherer, int64_t seq, int64_t next_seq) {
  for (const size_t index : schema.successors) {
    const ColumnSpec& next = schema.columns[index];
    if (!schema.must_match(next)) continue;
    const auto expected = value_as(gatherer, next, seq, next.compared_as);
    const auto actual = value_as(gatherer, schema.columns[next.predecessor], next_seq, next.compared_as);
    if (expected && actual && expected != actual) return &next;
  }
  return nullptr;
}

}  // namespace

void check_steps_are_joined(Cache& cache, const Snapshot& snapshot) {
  const Cache::ReadGuard cache_guard(cache);
  const ArrayPool arrays(0);
  WorkerGroup worker_group(cache);
  Gatherer gatherer(worker_group, arrays);
  worker_group.use(&snapshot);
  check_steps_are_joined(worker_group.rows(), gatherer);
}

void check_steps_are_joined(Rows& rows, Gatherer& gatherer) {
  const Snapshot& snapshot = rows.snapshot();
  const Schema& schema = *snapshot.schema();
  if (schema.successors.empty() || 2 * most_episode_starts(snapshot) <= snapshot.size()) return;
  const Ranking live = snapshot.live();
  const uint64_t looks = std::min(live.size(), kStepsLookedAt);
  std::vector<std::pair<int64_t, int64_t>> cuts;
  for (uint64_t look = 0; look < looks; ++look) {
    // Picks one step of each equal stretch, at a random place, so that episodes of a fixed length cannot bias
    // the sample.
    const uint64_t begin = live.size() * look / looks;
    const uint64_t seq =
        live.seq_at(begin + Random::scramble(look) % (live.size() * (look + 1) / looks - begin));
    if (const auto next = step_after_cut(rows, seq)) cuts.emplace_back(seq, *next);
  }
  if (2 * cuts.size() <= looks) return;
  std::vector<uint64_t> by_column(schema.columns.size());
  uint64_t mismatches = 0;
  for (const auto& [seq, next_seq] : cuts) {
    const ColumnSpec* next = find_mismatch(schema, gatherer, seq, next_seq);
    if (next == nullptr) continue;
    ++by_column[next->index];
    ++mismatches;
  }
  if (2 * mismatches <= looks) return;
  const ColumnSpec& next = schema.columns[std::ranges::max_element(by_column) - by_column.begin()];
  const std::string& name = schema.columns[next.predecessor].name();
  fail<SchemaError>(
      "most steps of store {} are episodes of their own, because field {} differs from the {} of the step "
      "before; "
      "give each env a stream of its own, or if the values may differ, use a new directory with {}",
      quote(snapshot.directory().native()), quote(plain_name(name)), quote(plain_name(next.name())),
      as_declared(name, "inexact=True"));
}

}  // namespace replaydb
