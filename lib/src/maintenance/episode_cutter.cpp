#include "maintenance/episode_cutter.h"

#include "codec/step_encoder.h"

namespace replaydb {
namespace {

enum class Twin { now, next };

std::vector<uint64_t> fingerprints_of(StepReader& source, Twin twin) {
  const Schema& schema = *source.rows().snapshot().schema();
  std::vector<uint64_t> fingerprints;
  Bytes scratch;
  for (const size_t index : schema.successors) {
    const ColumnSpec& next = schema.columns[index];
    const ColumnSpec& column = twin == Twin::next ? next : schema.columns[next.predecessor];
    if (schema.must_match(next))
      fingerprints.push_back(fingerprint_of(column, next.compared_as, source.decoded(column), scratch));
  }
  return fingerprints;
}

}  // namespace

void EpisodeCutter::apply(StepReader& source, bool ends, RowHeader& header) {
  if (successors_) {
    const auto matches = [](uint64_t a, uint64_t b) { return a == 0 || b == 0 || a == b; };
    header.is_first = std::ranges::equal(*successors_, fingerprints_of(source, Twin::now), matches) ? 0 : 1;
  }
  if (last_) {
    header.is_first |= last_->is_last;
    header.time_in_episode = header.is_first ? 0 : count_up(last_->time_in_episode);
  }
  successors_.reset();
  if (header.is_last && !ends) successors_ = fingerprints_of(source, Twin::next);
  header.is_last = ends ? 1 : 0;
  last_ = header;
}

bool have_same_end_flags(const Schema& a, const Schema& b) {
  return a.ends.size() == b.ends.size() && std::ranges::all_of(a.ends, [&](size_t index) {
           return std::ranges::count(b.ends, b.find(a.columns[index].name())) == 1;
         });
}

}  // namespace replaydb
