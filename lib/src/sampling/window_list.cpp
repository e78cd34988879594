#include "sampling/window_list.h"

#include <deque>
#include <numeric>

#include "base/waiting.h"

namespace replaydb {
namespace {

constexpr size_t kMaxKnownRuns = 320 * kKiB;
constexpr size_t kMaxKnownSegments = 32 * kKiB;
constexpr size_t kMaxShortChains = 96 * kKiB;

}  // namespace

void WindowList::use_rule(const WindowRule& rule) {
  if (too_short_.size() >= kMaxShortChains) too_short_.clear();
  if (rule == rule_ && history_ == history()) return;
  forget();
  rule_ = rule;
  history_ = history();
}

void WindowList::forget() {
  prepared_ = false;
  known_ = decltype(known_)();
  known_runs_ = 0;
  too_short_ = decltype(too_short_)();
}

size_t WindowList::bytes() const {
  constexpr size_t kEntryBytes = 40;  // of a hash table, with a small value
  return known_runs_ * sizeof(Run) + known_.size() * (sizeof(Listed) + kEntryBytes) +
         too_short_.size() * kEntryBytes;
}

void WindowList::prepare(const WindowRule& rule) {
  use_rule(rule);
  each_candidate(rows_.snapshot().begin_seq(), [](const SegmentRef&, Listed&) {});
  prepared_ = true;
}

void WindowList::each_candidate(uint64_t begin_seq,
                                const std::function<void(const SegmentRef&, Listed&)>& visit) {
  ++passes_;
  const auto has_candidates = [&](const SegmentSummary& block) {
    return block.end_seq > begin_seq && rule_.may_end_in(block);
  };
  rows_.snapshot().each_segment(has_candidates, [&](const SegmentRef& segment) {
    if (segment->end_seq() <= begin_seq || !rule_.may_end_in(*segment)) return;
    const bool is_buffered = segment->write_buffer != nullptr;
    if (const auto known = is_buffered ? known_.end() : known_.find(segment->salt); known != known_.end()) {
      known->second.seen_in_pass = passes_;
      return visit(segment, known->second);
    }
    Listed listed = list(segment);
    visit(segment, listed);
    if (is_buffered || known_.size() >= kMaxKnownSegments) return;
    if (known_runs_ + listed.runs->size() > kMaxKnownRuns) listed.runs.reset();
    known_runs_ += listed.runs ? listed.runs->size() : 0;
    listed.seen_in_pass = passes_;
    known_.emplace(segment->salt, std::move(listed));
  });
  std::erase_if(known_, [&](const auto& item) {
    const bool gone = item.second.seen_in_pass != passes_;
    known_runs_ -= gone && item.second.runs ? item.second.runs->size() : 0;
    return gone;
  });
}

WindowList::Listed WindowList::list(const SegmentRef& segment) {
  std::vector<Window> windows = find_windows(segment);
  std::ranges::sort(windows, {}, &Window::end);
  Listed listed{.count = windows.size(), .runs = std::vector<Run>()};
  std::vector<Run>& runs = *listed.runs;
  for (const auto [end, start] : windows) {
    const uint64_t bit = runs.empty() ? 64 : start - runs.back().first;
    if (bit < 64 && runs.back().mask >> bit == 0) {
      runs.back().mask |= uint64_t{1} << bit;
    } else {
      listed.runs_ascend &= runs.empty() || start > listed.last_start;
      runs.push_back({start, 1});
    }
    listed.first_start = std::min(listed.first_start, start);
    listed.last_start = std::max(listed.last_start, start);
  }
  runs.shrink_to_fit();
  return listed;
}

bool WindowList::Listed::may_have_start(uint64_t seq) const {
  if (seq < first_start || seq > last_start) return false;
  if (!runs || !runs_ascend) return true;
  const Run& run = (*runs)[last_not_above(runs->size(), [&](size_t i) { return (*runs)[i].first; }, seq)];
  return seq - run.first < 64 && (run.mask >> (seq - run.first) & 1) != 0;
}

std::function<bool(uint64_t)> WindowList::start_test(const WindowRule& rule) {
  struct Entry {
    const Listed* listed;
    uint64_t first_start;
    uint64_t reach = 0;  // the last start of this entry and of all earlier ones
  };
  use_rule(rule);
  std::vector<Entry> entries;
  const auto unremembered = std::make_shared<std::deque<Listed>>();
  each_candidate(rows_.snapshot().begin_seq(), [&](const SegmentRef& segment, Listed& listed) {
    if (listed.count == 0) return;
    // A segment that was listed just now is not remembered yet, so its bounds stand in for its runs.
    const bool is_known = listed.seen_in_pass == passes_;
    if (!is_known)
      unremembered->push_back({.first_start = listed.first_start, .last_start = listed.last_start});
    if (segment->is_buffered()) unremembered->back() = listed;
    entries.push_back({is_known ? &listed : &unremembered->back(), listed.first_start});
  });
  prepared_ = true;
  std::ranges::sort(entries, {}, &Entry::first_start);
  for (uint64_t reach = 0; Entry & entry : entries)
    entry.reach = reach = std::max(reach, entry.listed->last_start);
  return [entries = std::move(entries), unremembered](uint64_t seq) {
    if (entries.empty()) return false;
    size_t end = 1 + last_not_above(entries.size(), [&](size_t i) { return entries[i].first_start; }, seq);
    for (; end > 0 && entries[end - 1].reach >= seq; --end) {
      if (entries[end - 1].listed->may_have_start(seq)) return true;
    }
    return false;
  };
}

std::vector<WindowList::Window> WindowList::find_windows(const SegmentRef& segment) {
  Search search{segment};
  const auto consider = [&](uint32_t row, EndKey key) {
    if (rule_.is_late_enough(rule_.time_of(key)) && (key.last_of_stream != 0 || !rule_.across_episodes))
      walk_back(search, row, key.last_of_stream != 0);
  };
  if (segment->write_buffer == nullptr) {
    rows_.each_entry(*segment, Directory::ends, [&](const DirectoryEntry& entry) {
      consider(entry.row, std::bit_cast<EndKey>(entry.key));
    });
    return std::move(search.windows);
  }
  for (RowRef place{segment, 0}; place.row < segment->rows; ++place.row) {
    const RowHeader header = rows_.header(place);
    const uint32_t hop = Rows::hop_in_segment(place, header);
    if (hop > 0 && !rows_.header({segment, place.row + hop}).is_first) continue;
    consider(place.row, {static_cast<uint16_t>(header.time_in_episode),
                         static_cast<uint16_t>(header.time_in_stream), hop > 0 ? 0U : 1U});
  }
  return std::move(search.windows);
}

RowHeader WindowList::header_of(Search& search, const RowRef& place) {
  const Segment& segment = *search.segment;
  if (place.segment != search.segment) return rows_.header(place);
  if (search.all_rows == nullptr &&
      (Rows::piece(place).peek() != nullptr || ++search.rows_read <= segment.rows / 32))
    return rows_.header(place);
  if (search.all_rows == nullptr)
    search.all_rows =
        rows_.fetcher().get({segment, Section::rows, 0, segment.directory_offset(0)}, search.buffer);
  return load<RowHeader>(Rows::checked(place, search.all_rows + Rows::piece(place).offset));
}

// Each of this episode's rows in the segment ends a window, if enough steps precede it.
void WindowList::walk_back(Search& search, uint32_t row, bool last_of_stream) {
  const Segment& segment = *search.segment;
  const uint64_t begin_seq = rows_.snapshot().version().begin_seq;
  std::vector<uint64_t> ends;
  uint64_t last_id = kNoId;
  size_t steps = 0;
  size_t visited = 0;
  for (RowRef place{search.segment, row}; place && place.seq() >= begin_seq;) {
    if (++visited % 1024 == 1) check_interrupt();
    const RowHeader header = header_of(search, place);
    const bool here = place.seq() >= segment.first_seq;
    if (rows_.snapshot().dropped().contains(place.seq())) {
      if (!here || !rule_.across_episodes) break;
      // The stream's windows go on before the dropped steps.
      ends.clear();
      steps = 0;
      place = rows_.find(header.previous, place.segment);
      continue;
    }
    last_id = steps == 0 ? header.id : last_id;
    if (here) ends.push_back(place.seq());
    if (++steps >= rule_.length) {
      if (steps - rule_.length >= ends.size()) return;
      search.windows.push_back({ends[steps - rule_.length], place.seq()});
    }
    if (header.previous == kNoId || (header.is_first && !rule_.across_episodes)) break;
    place = rows_.find(header.previous, place.segment);
    if (!here || !place || place.seq() >= segment.first_seq) continue;
    // Without `too_short_`, a stream that is too short for a window would be walked back to the store's
    // oldest step from each of its segments.
    const auto earlier = too_short_.find(header.previous);
    if (earlier != too_short_.end() && steps + earlier->second < rule_.length) {
      steps += earlier->second;
      // This segment's entry replaces the earlier entry. A write buffer is walked again by the next call,
      // which needs the earlier entry.
      if (segment.write_buffer == nullptr) too_short_.erase(earlier);
      break;
    }
  }
  if (last_of_stream && steps > 0 && steps < rule_.length && too_short_.size() < kMaxShortChains)
    too_short_[last_id] = steps;
}

void WindowList::each_mass(const SegmentRef& segment, const Listed& listed, const Selector& selector,
                           const std::function<void(uint64_t, std::span<const float>)>& visit) {
  const Listed again = listed.runs ? Listed() : list(segment);
  const std::vector<Run>& runs = listed.runs ? *listed.runs : *again.runs;
  const auto end_of = [](const Run& run) { return run.first + std::bit_width(run.mask); };
  std::array<float, 4096> masses;  // NOLINT: set before they are read
  for (size_t begin = 0, end = 1; begin < runs.size(); begin = end++) {
    const uint64_t first = runs[begin].first;
    while (end < runs.size() && runs[end].first >= end_of(runs[end - 1]) &&
           end_of(runs[end]) <= first + masses.size())
      ++end;
    const auto piece = std::span(masses).first(end_of(runs[end - 1]) - first);
    selector.read_masses(first, piece);
    uint64_t seq = first;
    for (const Run& run : std::span(runs).subspan(begin, end - begin)) {
      for (; seq < run.first; ++seq) piece[seq - first] = 0;
      for (uint64_t mask = run.mask; mask != 0; mask >>= 1, ++seq)
        piece[seq - first] *= static_cast<float>(mask & 1);
    }
    for (seq = first; seq < std::min(selector.begin_seq(), first + piece.size()); ++seq)
      piece[seq - first] = 0;
    visit(first, piece);
  }
}

double WindowList::mass_of(const SegmentRef& segment, Listed& listed, const Selector& selector) {
  const uint64_t from = std::max(listed.first_start, selector.begin_seq());
  if (from > listed.last_start) return 0;
  if (selector.uniform() && selector.members_identity() == 0 && from == listed.first_start)
    return static_cast<double>(listed.count);
  if (!listed.weighed_at || listed.weighed_from != from ||
      listed.weighed_for != selector.members_identity() ||
      selector.changed_since(*listed.weighed_at, from, listed.last_start + 1)) {
    double mass = 0;
    each_mass(segment, listed, selector, [&](uint64_t, std::span<const float> masses) {
      mass = std::accumulate(masses.begin(), masses.end(), mass);
    });
    listed.mass = mass;
    listed.weighed_from = from;
    listed.weighed_for = selector.members_identity();
    listed.weighed_at = selector.clock();
  }
  return listed.mass;
}

double WindowList::total_mass(const WindowRule& rule, const Selector& selector) {
  use_rule(rule);
  double total = 0;
  each_candidate(selector.begin_seq(), [&](const SegmentRef& segment, Listed& listed) {
    total += mass_of(segment, listed, selector);
  });
  return total;
}

// Draws in two passes, so that memory does not grow with the store. The first pass sums the masses, and the
// second reads the segments that were drawn.
void WindowList::draw(const WindowRule& rule, const Selector& selector, Random& random,
                      std::span<int64_t> starts, std::span<float> masses) {
  const double total = total_mass(rule, selector);
  if (total == 0) {
    fail<EmptyError>(
        "store {} has no {} consecutive steps of one {}{}{}; add more, or use pad or a shorter length",
        quote(rows_.snapshot().directory().native()), rule.length,
        rule.across_episodes ? "stream" : "episode",
        selector.members_identity() != 0 ? " that start in the view"
        : selector.uniform()             ? ""
                                         : " that start with a positive mass",
        selector.among_newest());
  }
  std::vector<std::pair<double, size_t>> targets;
  targets.reserve(starts.size());
  for (size_t i = 0; i < starts.size(); ++i)
    targets.emplace_back(std::min(random.fraction() * total, std::nextafter(total, 0.0)), i);
  std::ranges::sort(targets);
  auto next = targets.begin();
  double before = 0;
  each_candidate(selector.begin_seq(), [&](const SegmentRef& segment, Listed& listed) {
    const double after = before + mass_of(segment, listed, selector);
    const auto is_here = [&] { return next != targets.end() && next->first < after; };
    // These are the same sums as in mass_of(), so the last sum reaches `after`.
    double sum = 0;
    const auto choose = [&](uint64_t first, std::span<const float> piece) {
      for (size_t i = 0; i < piece.size() && is_here(); ++i) {
        for (sum += piece[i]; is_here() && next->first < before + sum; ++next) {
          starts[next->second] = static_cast<int64_t>(first + i);
          masses[next->second] = piece[i];
        }
      }
    };
    if (is_here()) each_mass(segment, listed, selector, choose);
    before = after;
  });
  invariant(next == targets.end(), "each draw falls to a window");
}

}  // namespace replaydb
