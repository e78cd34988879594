// The calls that read the steps of a Store or a View by position, id or episode.

#include "api/reading.h"

#include "gather/episodes.h"
#include "sampling/draw.h"
#include "sampling/fixed_steps.h"

namespace replaydb {
namespace {

// Reads the steps whose seqs `choose(scope, members)` returns. A view is locked only while they are chosen.
Batch gather_from(const Sampler& sampler, const Request& request, auto&& choose) {
  const SamplingContextRef store = first_store(*sampler.source());
  return store->readers.read([&](ReadScope& scope) {
    Array seqs = with_members_of(sampler.source()->filtered(), scope,
                                 [&](Members members) { return choose(scope, members); });
    return read_chosen(*store, scope, request, std::move(seqs));
  });
}

Array list_seqs(const ReadScope& scope, size_t count, auto&& seq_of) {
  Array seqs = scope.arrays().make(DType::int64, {static_cast<int64_t>(count)});
  for (size_t i = 0; int64_t & seq : seqs.as<int64_t>()) seq = static_cast<int64_t>(seq_of(i++));
  return seqs;
}

Batch gather_ids(const Sampler& sampler, const Request& request, std::span<const int64_t> ids) {
  return gather_from(sampler, request, [&](const ReadScope& scope, Members members) {
    return list_seqs(scope, ids.size(), [&](size_t i) {
      const uint64_t seq = find_or_fail(scope, ids[i]).seq();
      if (members.steps != nullptr && !members.steps->contains(seq))
        fail<NotFoundError>("the step with id {} is not in the view; get it from the view's store", ids[i]);
      return seq;
    });
  });
}

}  // namespace

RowRef find_or_fail(const ReadScope& scope, int64_t id) {
  if (RowRef place = scope.rows().find_live(id)) return place;
  check_id_tags({&id, 1});
  fail<NotFoundError>("store {} has no step with id {}; it may have been evicted or dropped",
                      quote(scope.snapshot().directory().native()), id);
}

Batch Readable::at(std::span<const int64_t> positions, const FieldNames& fields, const Offsets& offsets,
                   const ReadOptions& options) const {
  return gather_from(*this, Request::read(fields, offsets, options),
                     [&](const ReadScope& scope, Members members) {
                       const Ranking steps = members.in(scope.snapshot());
                       return list_seqs(scope, positions.size(), [&](size_t i) {
                         return steps.seq_at(position_from_start(positions[i], steps.size()));
                       });
                     });
}

Batch Readable::slice(int64_t start, int64_t stop, int64_t step, const FieldNames& fields,
                      const Offsets& offsets, const ReadOptions& options) const {
  require(step != 0 && step != INT64_MIN, "a slice's step cannot be {}", step);
  return gather_from(
      *this, Request::read(fields, offsets, options), [&](const ReadScope& scope, Members members) {
        const Ranking steps = members.in(scope.snapshot());
        const auto size = static_cast<int64_t>(steps.size());
        const int64_t back = step < 0 ? 1 : 0;
        const auto clamp = [&](int64_t bound) {
          return std::clamp(bound < 0 ? bound + size : bound, -back, size - back);
        };
        const int64_t span = step > 0 ? clamp(stop) - clamp(start) : clamp(start) - clamp(stop);
        const uint64_t first = clamp(start);
        return list_seqs(scope, span > 0 ? (span - 1) / std::abs(step) + 1 : 0,
                         [&](size_t i) { return steps.seq_at(first + i * step); });
      });
}

Batch Readable::get(std::span<const int64_t> ids, const FieldNames& fields, const Offsets& offsets,
                    const ReadOptions& options) const {
  return gather_ids(*this, Request::read(fields, offsets, options), ids);
}

Batch Readable::get_sequences(std::span<const int64_t> ids, int64_t length, bool across_episodes,
                              const FieldNames& fields, const Resize& resize) const {
  const SequenceOptions options{
      .across_episodes = across_episodes, .pad = true, .fields = fields, .resize = resize};
  return gather_ids(*this, Request::sequences(std::max<int64_t>(std::ssize(ids), 1), length, options), ids);
}

Batch Store::read(const Episode& episode, const FieldNames& fields, const Offsets& offsets,
                  const ReadOptions& options) const {
  return gather_from(*this, Request::read(fields, offsets, options), [&](const ReadScope& scope, Members) {
    Array seqs = scope.arrays().make(DType::int64, {static_cast<int64_t>(episode.length)});
    int64_t* out = seqs.as<int64_t>().data();
    const auto note = [&](const RowRef& place, const RowHeader&) {
      *out++ = static_cast<int64_t>(place.seq());
    };
    seqs.shape[0] = static_cast<int64_t>(
        walk_episode(scope.rows(), find_or_fail(scope, episode.first_id), episode.length, note));
    return seqs;
  });
}

}  // namespace replaydb
