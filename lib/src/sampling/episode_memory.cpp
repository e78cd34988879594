#include "sampling/episode_memory.h"

#include "base/waiting.h"
#include "gather/episodes.h"

namespace replaydb {
namespace {

constexpr uint64_t kLongEpisode = 128;
// Memory is counted in runs of an EpisodeSeqs. An entry itself takes the room of four runs.
constexpr size_t kEntryCost = 4;
constexpr size_t kMaxCost = 96 * kKiB;
constexpr size_t kFullCost = kMaxCost - kMaxCost / 8;  // the rest is for open episodes to grow

}  // namespace

uint64_t EpisodeSeqs::operator[](uint64_t index) const {
  const Run& run = *std::prev(std::ranges::upper_bound(runs_, index, {}, &Run::index));
  return run.first + (index - run.index) * run.hop;
}

uint64_t EpisodeSeqs::count_before(uint64_t seq) const {
  const auto later = std::ranges::lower_bound(runs_, seq, {}, &Run::first);
  if (later == runs_.begin()) return 0;
  const Run& run = *std::prev(later);
  return run.index + std::min(run.count, (seq - 1 - run.first) / run.hop + 1);
}

bool EpisodeSeqs::contains(uint64_t seq) const { return count_before(seq) != count_before(seq + 1); }

void EpisodeSeqs::push_back(uint64_t seq) {
  if (!runs_.empty()) {
    Run& run = runs_.back();
    if (run.count == 1) run.hop = seq - run.first;
    if (seq == run.first + run.count * run.hop) {
      ++run.count;
      return;
    }
  }
  runs_.push_back({seq, size(), 1, 1});
}

void EpisodeSeqs::erase_from(uint64_t seq) {
  const uint64_t kept = count_before(seq);
  while (!runs_.empty() && runs_.back().index >= kept) runs_.pop_back();
  if (!runs_.empty()) runs_.back().count = kept - runs_.back().index;
}

void EpisodeMemory::begin_snapshot() {
  ++snapshot_number_;
  const std::array history = {rows_.snapshot().generation(), rows_.snapshot().committed().reloads,
                              rows_.snapshot().drops_digest()};
  if (std::exchange(history_, history) != history) {
    known_.clear();
    known_cost_ = tidied_for_seq_ = 0;
  }
  if (known_cost_ >= kFullCost) make_room();
}

// Forgets evicted episodes, each time that a sixteenth of the store's steps has been evicted.
void EpisodeMemory::make_room() {
  const Snapshot& snapshot = rows_.snapshot();
  if (snapshot.begin_seq() <= tidied_for_seq_ + snapshot.size() / 16) return;
  tidied_for_seq_ = snapshot.begin_seq();
  known_cost_ = 0;
  std::erase_if(known_, [&](const auto& item) {
    const EpisodeSeqs& seqs = item.second.seqs;
    const bool gone = seqs.count_before(snapshot.begin_seq()) == seqs.size();
    known_cost_ += gone ? 0 : kEntryCost + seqs.runs();
    return gone;
  });
}

void EpisodeMemory::walk_on(EpisodeSeqs& seqs, uint64_t most_steps) {
  RowRef place = rows_.at(seqs[seqs.size() - 1]);
  RowHeader header = rows_.header(place);
  while (seqs.size() < most_steps && rows_.advance(place, header) != nullptr) seqs.push_back(place.seq());
}

EpisodeMemory::Known* EpisodeMemory::find(const RowRef& place, const RowHeader& header) {
  auto found = known_.upper_bound({header.stream, place.seq()});
  if (found == known_.begin()) return nullptr;
  --found;
  if (found->first.first != header.stream) return nullptr;
  Known& known = found->second;
  if (known.snapshot_number != snapshot_number_) {
    known_cost_ -= kEntryCost + known.seqs.runs();
    // The entry stays out of the map until it is up to date, since a read may fail.
    auto entry = known_.extract(found);
    known.seqs.erase_from(known.committed_end);
    if (known.seqs.count_before(rows_.snapshot().begin_seq()) == known.seqs.size()) return nullptr;
    walk_on(known.seqs, UINT64_MAX);
    if (known_cost_ + known.seqs.runs() >= kMaxCost) return nullptr;
    known.snapshot_number = snapshot_number_;
    known.committed_end = rows_.snapshot().committed_end_seq();
    known_cost_ += kEntryCost + known.seqs.runs();
    known_.insert(std::move(entry));
  }
  return known.seqs.contains(place.seq()) ? &known : nullptr;
}

const EpisodeSeqs& EpisodeMemory::episode_of(const RowRef& place, bool whole, EpisodeSeqs& spare) {
  const RowHeader header = rows_.header(place);
  if (const Known* known = find(place, header)) return known->seqs;
  check_interrupt();
  const bool has_room = known_cost_ < kFullCost;
  spare.erase_from(0);
  if (!whole && (header.time_in_episode < kLongEpisode || !has_room)) {
    spare.push_back(place.seq());
    walk_on(spare, has_room ? kLongEpisode : UINT64_MAX);
    if (spare.size() < kLongEpisode || !has_room) return spare;
    spare.erase_from(0);
  }
  spare.push_back(first_of_episode(rows_, place).seq());
  walk_on(spare, UINT64_MAX);
  if (spare.size() < kLongEpisode || known_cost_ + spare.runs() >= kMaxCost) return spare;
  Known& known = known_[{header.stream, spare[0]}];
  known_cost_ += (known.snapshot_number == 0 ? kEntryCost : 0) + spare.runs() - known.seqs.runs();
  known = {spare, snapshot_number_, rows_.snapshot().committed_end_seq()};
  return known.seqs;
}

}  // namespace replaydb
