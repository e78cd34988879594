#include "sampling/windows.h"

#include <map>
#include <numeric>

#include "read/gather.h"

namespace replaydb {
namespace {

constexpr size_t kMostKnownSeqs = 512 * kKiB;
constexpr size_t kMostKnownSegments = 32 * kKiB;
constexpr size_t kTriesPerWindow = 256;
constexpr size_t kMostBuckets = 65536;

}  // namespace

bool Windows::walk(const WindowRule& rule, uint64_t start, std::span<int64_t> seqs) {
  RowRef place = rows_.at(start);
  RowHeader header = rows_.header(place);
  seqs[0] = static_cast<int64_t>(start);
  size_t count = 1;
  while (count < rule.length && rows_.advance(place, header, rule.across_episodes) != nullptr) {
    seqs[count++] = static_cast<int64_t>(place.seq());
  }
  if (rule.pad) std::ranges::fill(seqs.subspan(count, rule.length - count), kPadding);
  return rule.pad || count == rule.length;
}

size_t Windows::try_starts(const WindowRule& rule, size_t most_tries,
                           const std::function<int64_t(size_t, float&)>& draw_start, std::span<int64_t> seqs,
                           std::span<float> masses) {
  size_t found = 0;
  for (size_t tries = 0; found < masses.size() && tries < std::min(most_tries, kTriesPerWindow * (found + 4));
       ++tries) {
    if (walk(rule, draw_start(tries, masses[found]), seqs.subspan(found * rule.length))) ++found;
  }
  return found;
}

void Windows::draw(const WindowRule& rule, const Selector& selector, Random& random, std::span<int64_t> seqs,
                   std::span<float> masses) {
  const auto draw_start = [&](size_t, float& mass) {
    int64_t start = 0;
    selector.draw(random, {&start, 1}, {&mass, 1});
    return start;
  };
  const size_t found = try_starts(rule, SIZE_MAX, draw_start, seqs, masses);
  if (found < masses.size())
    draw_listed(rule, selector, random, seqs.subspan(found * rule.length), masses.subspan(found));
}

bool Windows::draw_among(const WindowRule& rule, std::span<const int64_t> starts,
                         std::span<const float> start_masses, std::span<int64_t> seqs,
                         std::span<float> masses) {
  const auto next_start = [&](size_t nth, float& mass) {
    mass = start_masses[nth];
    return starts[nth];
  };
  return try_starts(rule, starts.size(), next_start, seqs, masses) == masses.size();
}

// In two passes, so that memory does not grow with the number of windows: first the mass in each stretch of
// positions, then the windows of the stretches that were drawn.
void Windows::draw_listed(const WindowRule& rule, const Selector& selector, Random& random,
                          std::span<int64_t> seqs, std::span<float> masses) {
  const ReadView& view = rows_.view();
  use_rule(rule);
  const uint64_t begin_seq = view.begin_seq();
  const uint64_t width = view.size() / kMostBuckets + 1;
  const auto each = [&](const std::function<void(uint64_t)>& visit) {
    each_candidate([&](const SegmentRef& segment) { each_start(segment, visit); });
  };
  std::vector<double> ends(view.size() / width + 1);
  each([&](uint64_t seq) { ends[(seq - begin_seq) / width] += selector.mass(seq); });
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  if (ends.back() == 0) {
    fail<EmptyError>(
        "store {} has no {} consecutive steps of one {}{}; add more, or use pad or a shorter length",
        quote(view.directory().native()), rule.length, rule.across_episodes ? "stream" : "episode",
        selector.uniform() ? "" : " that start with a positive mass");
  }
  std::vector<std::pair<size_t, double>> draws;
  std::map<size_t, std::vector<uint64_t>> members;
  for (size_t i = 0; i < masses.size(); ++i) {
    const double target = std::min(random.fraction() * ends.back(), std::nextafter(ends.back(), 0.0));
    const size_t bucket = std::ranges::upper_bound(ends, target) - ends.begin();
    draws.emplace_back(bucket, target - (bucket > 0 ? ends[bucket - 1] : 0));
    members.try_emplace(bucket);
  }
  each([&](uint64_t seq) {
    const auto bucket = members.find((seq - begin_seq) / width);
    if (bucket != members.end() && selector.mass(seq) > 0) bucket->second.push_back(seq);
  });
  for (auto& [bucket, starts] : members) std::ranges::sort(starts);
  for (size_t i = 0; auto [bucket, rest] : draws) {
    const auto& starts = members[bucket];
    size_t chosen = 0;
    while (chosen + 1 < starts.size() && (rest -= selector.mass(starts[chosen])) >= 0) ++chosen;
    masses[i] = selector.mass(starts.at(chosen));
    if (!walk(rule, starts[chosen], seqs.subspan(i++ * rule.length)))
      fail<CorruptError>("a link between steps is missing");
  }
}

double Windows::total_mass(const WindowRule& rule, const Selector& selector) {
  use_rule(rule);
  double total = 0;
  each_candidate([&](const SegmentRef& segment) {
    const auto known = segment->draft != nullptr ? known_.end() : known_.find(segment->salt);
    if (selector.uniform() && known != known_.end() && known->second.first >= rows_.view().begin_seq()) {
      total += static_cast<double>(known->second.count);
    } else {
      each_start(segment, [&](uint64_t seq) { total += selector.mass(seq); });
    }
  });
  return total;
}

void Windows::use_rule(const WindowRule& rule) {
  const ReadView& view = rows_.view();
  if (rule == rule_ && epoch_ == view.epoch() && known_.size() <= 2 * view.table().segments() + 16) return;
  rule_ = rule;
  epoch_ = view.epoch();
  known_.clear();
  known_seqs_ = 0;
}

// Of a segment or a page.
bool Windows::may_end_windows(uint64_t end_seq, const auto& item) const {
  const size_t longest = rule_.across_episodes ? item.longest_stream : item.longest_episode;
  return end_seq > rows_.view().begin_seq() && longest >= std::min<size_t>(rule_.length - 1, kLongTime);
}

void Windows::each_candidate(const std::function<void(const SegmentRef&)>& visit) const {
  rows_.view().each_segment([&](const SegmentSummary& page) { return may_end_windows(page.end_seq, page); },
                            [&](const SegmentRef& segment) {
                              if (may_end_windows(segment->end_seq(), *segment)) visit(segment);
                            });
}

void Windows::each_start(const SegmentRef& segment, const std::function<void(uint64_t)>& visit) {
  const bool is_draft = segment->draft != nullptr;
  const auto known = is_draft ? known_.end() : known_.find(segment->salt);
  const bool listed = known != known_.end() && known->second.seqs.size() == known->second.count;
  std::vector<uint64_t> found = listed ? std::vector<uint64_t>() : find_starts(segment);
  for (const uint64_t seq : listed ? known->second.seqs : found) {
    if (seq >= rows_.view().begin_seq()) visit(seq);
  }
  if (listed || is_draft || known_.size() >= kMostKnownSegments) return;
  Starts& starts =
      known_[segment->salt] = {found.size(), found.empty() ? UINT64_MAX : std::ranges::min(found), {}};
  if (known_seqs_ + found.size() > kMostKnownSeqs) return;
  known_seqs_ += found.size();
  starts.seqs = std::move(found);
}

std::vector<uint64_t> Windows::find_starts(const SegmentRef& segment) {
  std::vector<uint64_t> starts;
  const auto consider = [&](uint32_t row, EndKey key) {
    const size_t time = rule_.across_episodes ? key.time_in_stream : key.time_in_episode;
    if (time >= std::min<size_t>(rule_.length - 1, kLongTime) &&
        (key.last_of_stream != 0 || !rule_.across_episodes)) {
      walk_back({segment, row}, starts);
    }
  };
  if (segment->draft == nullptr) {
    rows_.each_entry(*segment, Directory::ends, [&](const DirectoryEntry& entry) {
      consider(entry.row, std::bit_cast<EndKey>(entry.key));
    });
    return starts;
  }
  for (RowRef place{segment, 0}; place.row < segment->rows; ++place.row) {
    const RowHeader header = rows_.header(place);
    const RowRef next = Rows::next_in_segment(place, header);
    if (next && !rows_.header(next).is_first) continue;
    consider(place.row, {static_cast<uint16_t>(header.time_in_episode),
                         static_cast<uint16_t>(header.time_in_stream), next ? 0U : 1U});
  }
  return starts;
}

// Each of this run's rows in the segment ends a window, if enough steps precede it.
void Windows::walk_back(const RowRef& last, std::vector<uint64_t>& starts) {
  const uint64_t begin_seq = rows_.view().version().begin_seq;
  size_t rows_here = 0;
  RowRef place = last;
  for (size_t back = 0; place && place.seq() >= begin_seq; ++back) {
    rows_here += place.seq() >= last.segment->first_seq ? 1 : 0;
    if (back + 1 >= rule_.length) {
      if (back + 1 - rule_.length >= rows_here) return;
      starts.push_back(place.seq());
    }
    const RowHeader header = rows_.header(place);
    if (header.previous == kNoId || (header.is_first && !rule_.across_episodes)) return;
    place = rows_.find(header.previous);
  }
}

}  // namespace replaydb
