#include "sampling/chosen_episodes.h"

#include <numeric>

#include "base/waiting.h"
#include "gather/episodes.h"
#include "snapshot/generation.h"

namespace replaydb {
namespace {

// A step that only uncommitted steps have evicted counts as stored, since it may come back.
bool is_stored(const Snapshot& snapshot, const RowRef& place) {
  return place && place.seq() >= snapshot.version().begin_seq && !snapshot.dropped().contains(place.seq());
}

// Whether steps may have been added and evicted since the episode was last seen.
bool has_unseen_steps(const Episode::Tail& tail, const Snapshot& snapshot) {
  return tail.generation != generation_id(snapshot) || tail.seen_end_seq < snapshot.version().begin_seq;
}

// Writers number their streams independently, and each takes its ids from blocks of its own.
bool is_of_same_writer(const Episode::Tail& tail, uint64_t last_id, const RowHeader& header,
                       const Snapshot& snapshot) {
  return tail.generation == generation_id(snapshot) && header.id >> kIdBlockBits == last_id >> kIdBlockBits;
}

bool has_streams_of_one_writer(const Snapshot& snapshot) {
  const auto& streams = snapshot.version().streams;
  return std::ranges::adjacent_find(streams, std::not_equal_to(), &StreamsRef::slot) == streams.end();
}

[[noreturn]] void fail_to_tell(const Snapshot& snapshot, uint32_t stream) {
  fail<NotFoundError>(
      "the view cannot tell whether stream {} of store {} is still in the view's open episode, since all "
      "steps that it saw of that episode are evicted; choose the episodes again",
      stream, quote(snapshot.directory().native()));
}

}  // namespace

ChosenEpisodes::ChosenEpisodes(Episodes episodes) {
  while (const auto episode = episodes.next()) {
    tracks_.push_back({episode->first_id, episode->last_id, episode->last_id, episode->tail,
                       static_cast<uint32_t>(episode->stream), episode->ending == Ending::open});
  }
  tracks_.shrink_to_fit();
  due_.resize(tracks_.size());
  std::iota(due_.rbegin(), due_.rend(), 0);
}

Episodes ChosenEpisodes::episodes() const {
  std::vector<Episode> all;
  for (const Track& track : tracks_) {
    Episode& episode = all.emplace_back(Episode{.first_id = track.first_id,
                                                .stream = track.stream,
                                                .ending = track.is_open ? Ending::open : Ending::ended,
                                                .last_id = track.last_id,
                                                .tail = track.tail});
    // Another handle gives the uncommitted steps other seqs.
    episode.tail.seen_end_seq = std::min(episode.tail.seen_end_seq, committed_end_seq_);
    if (is_writing_track_) episode.tail.generation = 0;  // the fork may have torn this tail
    if (track.named_id != track.first_id && track.named_id != track.last_id)
      all.push_back({.first_id = track.named_id, .ending = Ending::ended, .last_id = track.named_id});
  }
  return all;
}

uint64_t ChosenEpisodes::memory_bytes() {
  return steps().memory_bytes() + tracks_.size() * (sizeof(Track) + sizeof(size_t));
}

void ChosenEpisodes::look_again(std::vector<size_t>& tracks) {
  due_.insert(due_.end(), tracks.begin(), tracks.end());
  tracks.clear();
}

void ChosenEpisodes::forget_seqs(uint64_t from) {
  for (auto* tracks : {&growing_, &lost_, &missing_}) look_again(*tracks);
  for (const size_t index : due_) {
    Episode::Tail& tail = tracks_[index].tail;
    if (tail.last_seq >= committed_end_seq_) tail.last_seq = UINT64_MAX;
    tail.seen_end_seq = std::min(tail.seen_end_seq, committed_end_seq_);
  }
  seen_end_seq_ = std::min(seen_end_seq_, from);
  if (from > 0 && steps().count(from, UINT64_MAX) == 0) return;
  steps().remove(from, UINT64_MAX);
  for (size_t index = 0; index < tracks_.size(); ++index) {
    Track& track = tracks_[index];
    if (track.tail.last_seq >= from && std::exchange(track.is_settled, false)) due_.push_back(index);
  }
}

void ChosenEpisodes::follow(Rows& rows) {
  const Snapshot& snapshot = rows.snapshot();
  if (std::exchange(committed_end_seq_, snapshot.committed_end_seq()) != snapshot.committed_end_seq()) {
    look_again(lost_);
    look_again(missing_);
  }
  if (seen_end_seq_ != snapshot.end_seq()) look_again(growing_);
  for (; !due_.empty(); due_.pop_back()) look_up(rows, due_.back());
  if (seen_end_seq_ != snapshot.end_seq() && !lost_.empty()) search_for_lost(rows);
  seen_end_seq_ = snapshot.end_seq();
  steps().remove(0, snapshot.version().begin_seq / StepSet::kChunkSteps * StepSet::kChunkSteps);
}

void ChosenEpisodes::look_up(Rows& rows, size_t index) {
  const Snapshot& snapshot = rows.snapshot();
  Track& track = tracks_[index];
  for (const int64_t id : {track.last_id, track.named_id, track.first_id}) {
    const RowRef place = rows.find(id);
    if (is_stored(snapshot, place)) return walk(rows, index, place);
    // What follows a dropped episode is an episode of its own.
    if (place && snapshot.dropped().contains(place.seq())) track.is_open = false;
  }
  const bool is_same_generation = track.tail.generation == generation_id(snapshot);
  if (is_same_generation ? snapshot.dropped().contains(track.tail.last_seq) : began_with_clear(snapshot))
    track.is_open = false;
  (track.is_open ? lost_ : missing_).push_back(index);
}

// Adds the episode's steps to `steps_` in their order, so a failed walk leaves no step out before a step that
// it has added.
void ChosenEpisodes::walk(Rows& rows, size_t index, RowRef place) {
  if (!steps_.contains(place.seq())) place = first_of_episode(rows, place);
  RowHeader header = rows.header(place);
  uint64_t walked = 0;
  do {
    if (!steps_.contains(place.seq())) first_joined_ = std::min(first_joined_, place.seq());
    steps_.add(place.seq());
    if (++walked % kRowsPerInterruptCheck == 0) check_interrupt();
  } while (rows.advance(place, header) != nullptr);
  const bool is_open = !header.is_last && !rows.next(place, header);
  if (is_open) growing_.push_back(index);
  Track& track = tracks_[index];
  is_writing_track_ = true;
  track.last_id = static_cast<int64_t>(header.id);
  track.tail = tail_of(rows.snapshot(), place, header);
  track.tail.seen_end_seq = rows.snapshot().end_seq();
  track.stream = header.stream;
  track.is_open = is_open;
  track.is_settled = !is_open;
  is_writing_track_ = false;
}

// `header` is a later step with the track's stream number, and has no stored step before it in its episode.
// Rows do not name their episode, so the comparison uses their two step counters, which stop at kLongTime.
ChosenEpisodes::EpisodeMatch ChosenEpisodes::compare(const Track& track, const RowHeader& header,
                                                     const Snapshot& snapshot) {
  const Episode::Tail& tail = track.tail;
  if (header.is_first) return EpisodeMatch::other_episode;
  if (header.previous == static_cast<uint64_t>(track.last_id)) return EpisodeMatch::same_episode;
  if (!has_unseen_steps(tail, snapshot)) return EpisodeMatch::other_episode;
  // The stream has gone on by at most `ids` steps, and if the episode is the same, by exactly `steps`.
  const int64_t ids = static_cast<int64_t>(header.id) - track.last_id;
  const auto time = static_cast<int64_t>(header.time_in_episode);
  const int64_t steps = time - tail.time_in_episode;
  const auto time_in_stream = static_cast<int64_t>(header.time_in_stream);
  const bool counters_agree =
      steps > 1 && time_in_stream == std::min<int64_t>(tail.time_in_stream + steps, kLongTime);
  if (steps > ids || (time < kLongTime && !counters_agree)) return EpisodeMatch::other_episode;
  // Counters that agree prove nothing among several writers, since a restore or a restart can hand one writer
  // another's streams. But an episode with as many steps as there are ids since the track's last step must
  // reach back to that step.
  const bool is_certain = time >= ids || (time_in_stream < kLongTime && has_streams_of_one_writer(snapshot));
  return is_certain && is_of_same_writer(tail, track.last_id, header, snapshot) ? EpisodeMatch::same_episode
                                                                                : EpisodeMatch::unknown;
}

// Looks among the new steps for the rest of the open episodes whose known steps are all evicted.
void ChosenEpisodes::search_for_lost(Rows& rows) {
  const Snapshot& snapshot = rows.snapshot();
  std::unordered_multimap<uint32_t, size_t> by_stream;
  for (const size_t index : lost_) by_stream.emplace(tracks_[index].stream, index);
  std::unordered_set<size_t> undecided;
  // Returns whether the step decides what became of the track's episode.
  const auto decides = [&](size_t index, const RowRef& place, const RowHeader& header) {
    Track& track = tracks_[index];
    if (static_cast<int64_t>(header.id) <= track.last_id) return false;
    const RowRef previous = header.is_first ? RowRef{} : rows.find(header.previous, place.segment);
    if (is_stored(snapshot, previous)) return false;
    const bool follows_a_drop = previous && snapshot.dropped().contains(previous.seq());
    const EpisodeMatch match =
        follows_a_drop ? EpisodeMatch::other_episode : compare(track, header, snapshot);
    if (match == EpisodeMatch::unknown) undecided.insert(index);
    // Only the oldest step of the track's own stream decides. Other writers use that stream number too.
    if (match != EpisodeMatch::same_episode &&
        !is_of_same_writer(track.tail, track.last_id, header, snapshot))
      return false;
    if (match == EpisodeMatch::unknown) fail_to_tell(snapshot, track.stream);
    if (match == EpisodeMatch::same_episode) {
      walk(rows, index, place);
    } else {
      track.is_open = false;
      missing_.push_back(index);
    }
    undecided.erase(index);
    std::erase(lost_, index);
    return true;
  };
  for (uint64_t seq = std::max(seen_end_seq_, snapshot.version().begin_seq);
       seq < snapshot.end_seq() && !lost_.empty(); ++seq) {
    if (seq % kRowsPerInterruptCheck == 0) check_interrupt();
    if (snapshot.dropped().contains(seq)) continue;
    const RowRef place = rows.at(seq);
    const RowHeader header = rows.header(place);
    for (auto [item, end] = by_stream.equal_range(header.stream); item != end;)
      item = decides(item->second, place, header) ? by_stream.erase(item) : std::next(item);
  }
  if (!undecided.empty()) fail_to_tell(snapshot, tracks_[*undecided.begin()].stream);
  for (const size_t index : lost_) {
    Episode::Tail& tail = tracks_[index].tail;
    if (!has_unseen_steps(tail, snapshot)) tail.seen_end_seq = snapshot.end_seq();
  }
}

}  // namespace replaydb
