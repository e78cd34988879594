#include "sampling/mismatches.h"

#include "base/random.h"
#include "schema/advice.h"
#include "schema/names.h"

namespace replaydb {
namespace {

// Rows do not say why they begin an episode, so that is found out for a sample of them.
constexpr uint64_t kStepsLookedAt = 128;

// The segment at the start may have evicted steps, and any may have dropped ones, so this can be too many.
uint64_t most_episode_starts(const ReadView& view) {
  uint64_t starts = 0;
  view.each_segment(
      [&](const SegmentSummary& page) {
        starts += page.starts;
        return false;
      },
      [&](const SegmentRef& draft) { starts += draft->starts; });
  return starts;
}

// The seq of the stream's next step, if that begins an episode although no flag has ended this step's.
std::optional<int64_t> step_after_cut(Rows& rows, uint64_t seq) {
  const RowRef place = rows.at(seq);
  const RowHeader header = rows.header(place);
  const RowRef next = header.is_last ? RowRef{} : rows.next(place, header);
  if (!next || !rows.view().is_live(next.seq()) || !rows.header(next).is_first) return {};
  return static_cast<int64_t>(next.seq());
}

// Empty if the step lacks the leaf. A value that the dtype cannot hold stays as it is, and so equals no
// other.
std::optional<Bytes> value_as(Gatherer& gatherer, const Leaf& leaf, int64_t seq, std::optional<DType> dtype) {
  std::vector<size_t> lost;
  const Column column =
      gatherer.gather({{&seq, 1}}, {1}, {&leaf.index, 1}, {.lost = &lost, .must_decode = true})[0];
  if (!lost.empty() || (column.present && !column.present.as<bool>()[0])) return {};
  const Array& value = column.values;
  Bytes cast(dtype ? value.size() * dtype_size(*dtype) : 0);
  if (dtype && cast_items(value.dtype, value.data.get(), *dtype, cast.data(), value.size()) == value.size())
    return cast;
  return Bytes(value.data.get(), value.data.get() + value.bytes());
}

const Leaf* find_mismatch(const Schema& schema, Gatherer& gatherer, int64_t seq, int64_t next_seq) {
  for (const size_t index : schema.successors) {
    const Leaf& next = schema.leaves[index];
    if (!schema.must_match(next)) continue;
    const auto expected = value_as(gatherer, next, seq, next.compared_as);
    const auto actual = value_as(gatherer, schema.leaves[next.predecessor], next_seq, next.compared_as);
    if (expected && actual && expected != actual) return &next;
  }
  return nullptr;
}

}  // namespace

void check_steps_are_joined(const ReadView& view) {
  Cache cache;
  const Cache::Visit visit(cache);
  const ArrayPool arrays(0);
  Crew crew(cache);
  Gatherer gatherer(crew, arrays);
  crew.use(&view);
  check_steps_are_joined(crew.rows(), gatherer);
}

void check_steps_are_joined(Rows& rows, Gatherer& gatherer) {
  const ReadView& view = rows.view();
  const Schema& schema = *view.schema();
  if (schema.successors.empty() || 2 * most_episode_starts(view) <= view.size()) return;
  const Ranking live = view.live();
  const uint64_t looks = std::min(live.size(), kStepsLookedAt);
  std::vector<std::pair<int64_t, int64_t>> cuts;
  for (uint64_t look = 0; look < looks; ++look) {
    // One step of each equal stretch, at a place that no period of the episodes can follow.
    const uint64_t begin = live.size() * look / looks;
    const uint64_t seq =
        live.seq_at(begin + Random::scramble(look) % (live.size() * (look + 1) / looks - begin));
    if (const auto next = step_after_cut(rows, seq)) cuts.emplace_back(seq, *next);
  }
  if (2 * cuts.size() <= looks) return;
  std::vector<uint64_t> by_leaf(schema.leaves.size());
  uint64_t mismatches = 0;
  for (const auto& [seq, next_seq] : cuts) {
    const Leaf* next = find_mismatch(schema, gatherer, seq, next_seq);
    if (next == nullptr) continue;
    ++by_leaf[next->index];
    ++mismatches;
  }
  if (2 * mismatches <= looks) return;
  const Leaf& next = schema.leaves[std::ranges::max_element(by_leaf) - by_leaf.begin()];
  const std::string& name = schema.leaves[next.predecessor].name();
  fail<SchemaError>(
      "most steps of store {} are episodes of their own, because field {} differs from the {} of the step "
      "before; "
      "give each env a stream of its own, or if the values may differ, use a new directory with {}",
      quote(view.directory().native()), quote(plain_name(name)), quote(plain_name(next.name())),
      as_declared(name, "inexact=True"));
}

}  // namespace replaydb
