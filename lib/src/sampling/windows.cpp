#include "sampling/windows.h"

#include <map>
#include <numeric>

#include "read/gather.h"

namespace replaydb {
namespace {

constexpr size_t kMostKnownSeqs = 512 * kKiB;
constexpr size_t kTriesPerWindow = 256;
constexpr size_t kMostBuckets = 65536;

}  // namespace

bool Windows::walk(const WindowRule& rule, uint64_t start, std::span<int64_t> seqs) {
  RowRef place = rows_.catalog().place(start);
  RowHeader header = rows_.header(place);
  seqs[0] = static_cast<int64_t>(start);
  size_t count = 1;
  while (count < rule.length && rows_.advance(place, header, rule.across_episodes) != nullptr) {
    seqs[count++] = static_cast<int64_t>(place.seq());
  }
  if (rule.pad) std::ranges::fill(seqs.subspan(count, rule.length - count), kPadding);
  return rule.pad || count == rule.length;
}

void Windows::draw(const WindowRule& rule, const Selector& selector, Random& random, std::span<int64_t> seqs,
                   std::span<float> masses) {
  size_t found = 0;
  for (size_t tries = 0; found < masses.size() && tries < kTriesPerWindow * (found + 4); ++tries) {
    int64_t start = 0;
    selector.draw(random, {&start, 1}, masses.subspan(found, 1));
    if (walk(rule, start, seqs.subspan(found * rule.length))) ++found;
  }
  if (found < masses.size())
    draw_listed(rule, selector, random, seqs.subspan(found * rule.length), masses.subspan(found));
}

// In two passes, so that memory does not grow with the number of windows: first the mass in each stretch of
// positions, then the windows of the stretches that were drawn.
void Windows::draw_listed(const WindowRule& rule, const Selector& selector, Random& random,
                          std::span<int64_t> seqs, std::span<float> masses) {
  const Catalog& catalog = rows_.catalog();
  use_rule(rule);
  const uint64_t begin_seq = catalog.begin_seq();
  const uint64_t width = catalog.size() / kMostBuckets + 1;
  const auto each = [&](const std::function<void(uint64_t)>& visit) {
    catalog.each_segment([&](const Segment& segment) { each_start(segment, visit); });
  };
  std::vector<double> ends(catalog.size() / width + 1);
  each([&](uint64_t seq) { ends[(seq - begin_seq) / width] += selector.mass(seq); });
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  if (ends.back() == 0) {
    fail<EmptyError>(
        "store {} has no {} consecutive steps of one {}{}; add more, or use pad or a shorter length",
        quote(catalog.directory().native()), rule.length, rule.across_episodes ? "stream" : "episode",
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
  rows_.catalog().each_segment([&](const Segment& segment) {
    const auto known = known_.find(segment.salt);
    if (selector.uniform() && !segment.is_draft && known != known_.end() &&
        known->second.first >= rows_.catalog().begin_seq()) {
      total += static_cast<double>(known->second.count);
    } else {
      each_start(segment, [&](uint64_t seq) { total += selector.mass(seq); });
    }
  });
  return total;
}

void Windows::use_rule(const WindowRule& rule) {
  const Catalog& catalog = rows_.catalog();
  if (rule == rule_ && epoch_ == catalog.root().epoch && known_.size() <= 2 * catalog.segments().size() + 16)
    return;
  rule_ = rule;
  epoch_ = catalog.root().epoch;
  known_.clear();
  known_seqs_ = 0;
}

void Windows::each_start(const Segment& segment, const std::function<void(uint64_t)>& visit) {
  const uint64_t begin_seq = rows_.catalog().begin_seq();
  const size_t longest = rule_.across_episodes ? segment.longest_stream : segment.longest_episode;
  if (segment.end_seq() <= begin_seq || longest < std::min<size_t>(rule_.length - 1, kLongTime)) return;
  const auto known = segment.is_draft ? known_.end() : known_.find(segment.salt);
  const bool listed = known != known_.end() && known->second.seqs.size() == known->second.count;
  std::vector<uint64_t> found = listed ? std::vector<uint64_t>() : find_starts(segment);
  for (const uint64_t seq : listed ? known->second.seqs : found) {
    if (seq >= begin_seq) visit(seq);
  }
  if (listed || segment.is_draft) return;
  Starts& starts =
      known_[segment.salt] = {found.size(), found.empty() ? UINT64_MAX : std::ranges::min(found), {}};
  if (known_seqs_ + found.size() > kMostKnownSeqs) return;
  known_seqs_ += found.size();
  starts.seqs = std::move(found);
}

std::vector<uint64_t> Windows::find_starts(const Segment& segment) {
  std::vector<uint64_t> starts;
  const auto consider = [&](uint32_t row, EndKey key) {
    const size_t time = rule_.across_episodes ? key.time_in_stream : key.time_in_episode;
    if (time >= std::min<size_t>(rule_.length - 1, kLongTime) &&
        (key.last_of_stream != 0 || !rule_.across_episodes)) {
      walk_back({&segment, row}, starts);
    }
  };
  if (!segment.is_draft) {
    rows_.each_entry(segment, Directory::ends, [&](const DirectoryEntry& entry) {
      consider(entry.row, std::bit_cast<EndKey>(entry.key));
    });
    return starts;
  }
  for (uint32_t row = 0; row < segment.rows; ++row) {
    const RowHeader header = rows_.header({&segment, row});
    if (header.next != 0 && !rows_.header({&segment, static_cast<uint32_t>(row + header.next)}).is_first)
      continue;
    consider(row, {static_cast<uint16_t>(header.time_in_episode),
                   static_cast<uint16_t>(header.time_in_stream), header.next == 0 ? 1U : 0U});
  }
  return starts;
}

// Each of this run's rows in the segment ends a window, if enough steps precede it.
void Windows::walk_back(RowRef last, std::vector<uint64_t>& starts) {
  const uint64_t begin_seq = rows_.catalog().version().begin_seq;
  size_t rows_here = 0;
  RowRef place = last;
  for (size_t back = 0; place && place.seq() >= begin_seq; ++back) {
    rows_here += place.segment == last.segment ? 1 : 0;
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
