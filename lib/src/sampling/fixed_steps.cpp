#include "sampling/fixed_steps.h"

#include "sampling/draw.h"
#include "snapshot/generation.h"

namespace replaydb {

FixedStoreSteps::FixedStoreSteps(std::shared_ptr<Sampler::Source> store, Moment moment, StepSet set)
    : store_(std::move(store)),
      moment_(std::move(moment)),
      set_(std::move(set)),
      steps_(set_, moment_.is_view ? Ranking::Of::members : Ranking::Of::others, moment_.begin_seq,
             moment_.end_seq) {}

std::shared_ptr<FixedStoreSteps> FixedStoreSteps::of(const std::shared_ptr<Sampler::Source>& source,
                                                     uint64_t last) {
  return first_store(*source)->readers.read([&](ReadScope& scope) {
    return with_members_of(source->filtered(), scope, [&](Members members) {
      const Snapshot& snapshot = scope.snapshot();
      Moment moment{generation_id(snapshot), Selector(snapshot, nullptr, members, last).begin_seq(),
                    snapshot.end_seq(), members.steps != nullptr};
      for (size_t i = 0; const Segment& write_buffer : snapshot.buffered_segments())
        moment.write_buffers.push_back({write_buffer.first_seq, snapshot.write_buffers()[i++].fill.first_id});
      return std::shared_ptr<FixedStoreSteps>(
          new FixedStoreSteps(source, moment, moment.is_view ? *members.steps : snapshot.dropped()));
    });
  });
}

Bytes FixedStoreSteps::encode() const {
  Moment moment = moment_;
  moment.set = set_.encode();
  return encode_record(moment);
}

std::shared_ptr<FixedStoreSteps> FixedStoreSteps::decode(std::shared_ptr<Sampler::Source> store,
                                                         ByteSpan sealed) {
  auto moment = decode_record<Moment>(sealed, "a dataset's steps");
  StepSet set = StepSet::decode(std::exchange(moment.set, {}));
  return std::shared_ptr<FixedStoreSteps>(new FixedStoreSteps(std::move(store), moment, std::move(set)));
}

void FixedStoreSteps::keep_live(std::vector<uint64_t>& positions) const {
  positions = first_store(*store_)->readers.read([&](ReadScope& scope) {
    std::vector<uint64_t> live = positions;
    std::erase_if(live, [&](uint64_t position) { return !find(scope.rows(), position); });
    return live;
  });
}

std::optional<Batch> FixedStoreSteps::read(std::span<const uint64_t> positions,
                                           const Request& request) const {
  const auto store = first_store(*store_);
  auto batch = store->readers.read([&](ReadScope& scope) -> std::optional<Batch> {
    Array seqs = scope.arrays().make(DType::int64, {std::ssize(positions)});
    for (size_t i = 0; int64_t & out : seqs.as<int64_t>()) {
      const auto seq = find(scope.rows(), positions[i++]);
      if (!seq) return {};
      out = static_cast<int64_t>(*seq);
    }
    return read_chosen(*store, scope, request, std::move(seqs));
  });
  if (batch) store->readers.note_draw(batch->ids.size());
  return batch;
}

Batch FixedStoreSteps::at(std::span<const int64_t> positions, const Request& request) const {
  std::vector<uint64_t> from_start(positions.size());
  std::ranges::transform(positions, from_start.begin(),
                         [&](int64_t position) { return position_from_start(position, size()); });
  if (auto batch = read(from_start, request)) return std::move(*batch);
  fail<NotFoundError>(
      "store {} has evicted or dropped a step of this dataset; make the dataset again, or make it of a "
      "checkpoint",
      quote(first_store(*store_)->resources.directory.native()));
}

// Returns the seq that the step has now, unless the step is gone. A step that was not committed when it was
// fixed is found by its id, since other handles' commits move its seq.
std::optional<uint64_t> FixedStoreSteps::find(Rows& rows, uint64_t position) const {
  const Snapshot& snapshot = rows.snapshot();
  if (generation_id(snapshot) != moment_.generation) {
    if (began_with_clear(snapshot)) return {};
    fail<NotFoundError>(
        "the store was restored, pruned, compacted or replaced since the epoch or dataset began; "
        "start another epoch, or make the dataset again");
  }
  const uint64_t seq = steps_.seq_at(position);
  const auto later = std::ranges::upper_bound(moment_.write_buffers, seq, {}, &BufferStart::seq);
  if (later == moment_.write_buffers.begin())
    return snapshot.is_live(seq) ? std::optional(seq) : std::nullopt;
  const BufferStart& write_buffer = *std::prev(later);
  const RowRef place = rows.find_live(write_buffer.id + (seq - write_buffer.seq));
  return place ? std::optional(place.seq()) : std::nullopt;
}

uint64_t position_from_start(int64_t position, uint64_t size) {
  const auto count = static_cast<int64_t>(size);
  if (position < -count || position >= count)
    fail<std::out_of_range>("position {} is out of range for {} steps", position, size);
  return position < 0 ? position + count : position;
}

}  // namespace replaydb
