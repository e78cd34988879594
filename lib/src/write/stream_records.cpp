#include "write/stream_records.h"

#include <unordered_set>

#include "table/segment.h"

namespace replaydb {
namespace {

constexpr size_t kFewStates = 64;
constexpr size_t kMaxInheritedRecords = 16;

}  // namespace

void StreamRecords::start(std::vector<State*> states, size_t stored_records) {
  changed_.clear();
  records_.clear();
  for (State* state : states) state->listed = false;
  if (stored_records > 0 && stored_records <= kMaxInheritedRecords) {
    records_.push_back({std::move(states), stored_records});
    return;
  }
  for (State* state : states) note_change(*state);
}

SavedStreams StreamRecords::next_record() {
  for (; !records_.empty() && records_.back().states.size() <= std::max(2 * changed_.size(), kFewStates);
       records_.pop_back()) {
    for (State* state : records_.back().states) note_change(*state);
  }
  RecordWriter writer;
  size_t bytes = 0;
  for (const State* state : changed_) bytes += stored_stream_bytes(state->successors.size());
  writer.reserve(sizeof(uint32_t) + bytes);
  writer(static_cast<uint32_t>(changed_.size()));
  for (const State* state : changed_) writer(*state);
  SavedStreams saved{std::move(writer).seal(), records_.empty() ? 0 : records_.back().stored_through};
  records_.push_back({changed_, saved.records_kept + 1});
  for (State* state : std::exchange(changed_, {})) state->listed = false;
  return saved;
}

StoredStreams read_streams(const LmdbReader& reader, const Version& version, const StreamsWanted& wanted) {
  const Root root = reader.root();
  const SerialSet held =
      (wanted.of_checkpoint ? reader.all_holdings(root) : root.live.holdings())[Kind::streams];
  StoredStreams stored;
  std::unordered_set<uint32_t> seen;
  bool only_open = false;
  const auto take = [&](StreamState& state) {
    if (!seen.insert(state.stream).second) return;
    if (wanted.cut && std::ranges::all_of(state.successors, std::logical_not()))
      stored.cut |= std::exchange(state.open, false);
    stored.open += state.open ? 1 : 0;
    if (stored.states.size() == wanted.most && !std::exchange(only_open, true))
      std::erase_if(stored.states, [](const StreamState& earlier) { return !earlier.open; });
    if (!only_open || (state.open && stored.open <= wanted.most)) stored.states.push_back(std::move(state));
  };
  for (const StreamsRef& ref : version.streams) {
    if (ref.slot != wanted.slot) continue;
    if (!held.contains(ref.serial)) throw StaleSnapshot{};
    ++stored.records;
    reader.each_stream(ref, take);
  }
  if (only_open || stored.cut) stored.records = 0;
  return stored;
}

}  // namespace replaydb
