#include "read/gather.h"

#include <utility>

#include "replaydb/units.h"

namespace replaydb {
namespace {

// Enough to pay for handing it to another thread.
constexpr size_t kTaskBytes = 100 * kKiB;

// Fields are mostly a few bytes long, where a call to memcpy costs more than the copy.
inline void copy_field(std::byte* to, const std::byte* from, size_t size) {
  if (size >= 16 && size <= 256) {
    for (size_t at = 0; at + 16 < size; at += 16) std::memcpy(to + at, from + at, 16);
    std::memcpy(to + size - 16, from + size - 16, 16);
  } else if (size == 4) {
    std::memcpy(to, from, 4);
  } else if (size == 8) {
    std::memcpy(to, from, 8);
  } else if (size == 1) {
    *to = *from;
  } else {
    std::memcpy(to, from, size);
  }
}

size_t stored_length(const Leaf& leaf, const std::byte* row) {
  return load<FrameRef>(row + leaf.offset).bytes / leaf.bytes;
}

}  // namespace

void check_batch_fits(const Schema& schema, std::span<const size_t> leaves, uint64_t steps) {
  static const uint64_t memory = platform::physical_memory_bytes();
  uint64_t step_bytes = sizeof(int64_t) + sizeof(float);  // an id and a weight
  for (const size_t leaf : leaves)
    step_bytes += schema.leaves[leaf].variable() ? 0 : schema.leaves[leaf].sampled_bytes();
  if (steps <= memory / step_bytes) return;
  fail<std::invalid_argument>(
      "{} steps of {} each are more than this machine's {} of memory; ask for fewer steps or fields", steps,
      format_size(step_bytes), format_size(memory));
}

std::vector<Column> Gatherer::allocate(std::span<const int64_t> seqs, const Shape& lead,
                                       std::span<const size_t> leaves) {
  const Schema& schema = *rows_.view().schema();
  std::vector<size_t> longest(leaves.size());
  if (std::ranges::any_of(leaves, [&](size_t leaf) { return schema.leaves[leaf].variable(); })) {
    expect_rows(seqs);
    for (size_t step = 0; step < seqs.size(); ++step) {
      look_ahead(step);
      if (seqs[step] == kPadding) continue;
      const std::byte* row = rows_.fetch(rows_.at(seqs[step]));
      for (size_t i = 0; i < leaves.size(); ++i) {
        const Leaf& leaf = schema.leaves[leaves[i]];
        if (leaf.variable()) longest[i] = std::max(longest[i], stored_length(leaf, row));
      }
    }
  }
  std::vector<Column> columns(leaves.size());
  targets_.clear();
  plain_targets_.clear();
  for (size_t i = 0; i < leaves.size(); ++i) {
    const Leaf& leaf = schema.leaves[leaves[i]];
    Shape shape;
    shape.reserve(lead.size() + leaf.shape.size());
    shape.insert(shape.end(), lead.begin(), lead.end());
    shape.insert(shape.end(), leaf.shape.begin(), leaf.shape.end());
    if (leaf.variable()) shape[lead.size()] = static_cast<int64_t>(longest[i]);
    Column& column = columns[i];
    column.name = leaf.name();
    column.values = arrays_.make(leaf.dtype(), std::move(shape));
    if (leaf.variable()) column.lengths = arrays_.make(DType::int64, lead);
    if (leaf.field.optional) column.present = arrays_.make(DType::boolean, lead);
    if (leaf.layout == Layout::in_row && !leaf.field.optional && leaf.stored_dtype == leaf.dtype()) {
      plain_targets_.push_back({column.values.data.get(), leaf.offset, leaf.bytes});
      continue;
    }
    targets_.push_back({&leaf, column.values.data.get(),
                        leaf.sampled_bytes() * (leaf.variable() ? longest[i] : 1),
                        reinterpret_cast<int64_t*>(column.lengths.data.get()),
                        reinterpret_cast<bool*>(column.present.data.get())});
  }
  // Frames that X and next_X share are then decoded once, while they are in the CPU's cache.
  std::ranges::sort(targets_, {}, [](const Target& target) {
    const Leaf& leaf = *target.leaf;
    return std::pair(leaf.predecessor >= 0 ? static_cast<size_t>(leaf.predecessor) : leaf.index,
                     leaf.predecessor >= 0);
  });
  return columns;
}

void Gatherer::locate(std::span<const int64_t> seqs) {
  const File& file = rows_.view().file();
  announcer_.begin_batch();
  located_.clear();
  located_.reserve(seqs.size());
  // Two short loops, so that the CPU works on many steps' chains of pointers at once.
  for (const int64_t seq : seqs) located_.emplace_back(rows_, seq);
  const size_t size = row_bytes_ = rows_.view().schema()->row_bytes;
  for (auto& [place, cached] : located_) {
    if (!place) continue;
    cached = Cache::peek(*place.segment, Section::rows, place.row * size, size);
    if (cached == nullptr && announcer_.listening()) {
      announcer_.expect(file, rows_.cache().extent(*place.segment, Section::rows, place.row * size, size));
    }
  }
  announcer_.finish(file);
  // Each row is on a page of its own. In a loop this tight, the CPU looks up several pages at a time.
  for (const Located& located : located_) {
    if (located.cached != nullptr) __builtin_prefetch(located.cached);
  }
}

inline const std::byte* Gatherer::fetch_located(size_t index) {
  look_ahead(index);
  const auto& [place, cached] = located_[index];
  if (cached == nullptr) return place ? rows_.fetch(place) : nullptr;
  ++rows_.buffer().hits;
  return Rows::checked(place, cached);
}

void Gatherer::expect_rows(std::span<const int64_t> seqs) {
  locate(seqs.first(std::min<size_t>(seqs.size(), 4096)));
}

std::vector<Column> Gatherer::gather(std::span<const int64_t> seqs, const Shape& lead,
                                     std::span<const size_t> leaves, Outputs outputs) {
  std::vector<Column> columns = allocate(seqs, lead, leaves);
  const size_t chunk = std::clamp<size_t>(kMiB / rows_.view().schema()->row_bytes, 1, 1024);
  for (size_t first = 0; first < seqs.size(); first += chunk) {
    locate(seqs.subspan(first, std::min(chunk, seqs.size() - first)));
    jobs_.clear();
    refs_.clear();
    task_starts_.assign(1, 0);
    task_bytes_ = 0;
    for (size_t i = first, end = first + located_.size(); i < end; ++i) {
      const RowRef& place = located_[i - first].place;
      const std::byte* row = fetch_located(i - first);
      const auto header = place ? load<RowHeader>(row) : RowHeader{};
      if (outputs.ids != nullptr) outputs.ids[i] = place ? static_cast<int64_t>(header.id) : kPadding;
      if (outputs.is_first != nullptr) outputs.is_first[i] = header.is_first;
      // Consecutive steps share frames, so they stay in one task for longer.
      if (task_bytes_ >= (lead.size() > 1 ? 8 : 1) * kTaskBytes) {
        task_starts_.push_back(jobs_.size());
        task_bytes_ = 0;
      }
      for (const auto [values, offset, bytes] : plain_targets_) {
        if (place) {
          copy_field(values + i * bytes, row + offset, bytes);
        } else {
          std::memset(values + i * bytes, 0, bytes);
        }
      }
      for (const Target& target : targets_) copy_leaf(target, i, row, place.segment);
    }
    if (!jobs_.empty()) decode_frames();
  }
  return columns;
}

void Gatherer::copy_leaf(const Target& target, size_t index, const std::byte* row, const SegmentRef& owner) {
  const Leaf& leaf = *target.leaf;
  std::byte* out = target.values + index * target.stride;
  const bool present = row != nullptr && leaf.present_in(row);
  const size_t length = !present ? 0 : leaf.variable() ? stored_length(leaf, row) : 1;
  const size_t bytes = length * leaf.sampled_bytes();
  if (present && (bytes > target.stride ||
                  (leaf.variable() && load<FrameRef>(row + leaf.offset).bytes % leaf.bytes != 0))) {
    fail_segment(*owner, "a length is damaged");
  }
  if (target.present != nullptr) target.present[index] = present;
  if (target.lengths != nullptr) target.lengths[index] = static_cast<int64_t>(length);
  std::memset(out + bytes, 0, target.stride - bytes);
  if (bytes == 0) return;
  const std::byte* stored = row + leaf.offset;
  if (leaf.layout != Layout::in_row) {
    jobs_.push_back({&leaf, &owner, refs_.size(), out});
    refs_.insert(refs_.end(), stored, stored + leaf.planes * sizeof(FrameRef));
    task_bytes_ += bytes;
  } else if (leaf.stored_dtype == leaf.dtype()) {
    std::memcpy(out, stored, bytes);
  } else {
    cast_items(leaf.stored_dtype, stored, leaf.dtype(), out, leaf.items);
  }
}

void Gatherer::expect_frames() {
  const File& file = rows_.view().file();
  announcer_.begin_batch();
  for (const FrameJob& job : jobs_) {
    const Leaf& leaf = *job.leaf;
    const bool single = leaf.single_tile(kTileBytes);
    for (size_t plane = 0; plane < leaf.planes && announcer_.listening();) {
      // Frames that lie together are announced together.
      const auto first = load<FrameRef>(&refs_[job.refs + plane++ * sizeof(FrameRef)]);
      uint64_t size = first.bytes;
      for (; single && plane < leaf.planes; ++plane) {
        const auto ref = load<FrameRef>(&refs_[job.refs + plane * sizeof(FrameRef)]);
        if (ref.address != first.address + size) break;
        size += ref.bytes;
      }
      const auto [segment, offset] = rows_.finder().heap_at(first.address, 1, *job.owner);
      if (segment == nullptr) continue;
      // A small frame probably has a key shortly before it.
      const size_t before = single && first.bytes < kKiB ? std::min<size_t>(offset, 2 * kKiB) : 0;
      size = std::min<uint64_t>(size, segment->heap_bytes - offset);
      announcer_.expect(file, rows_.cache().extent(*segment, Section::heap, offset - before, size + before));
    }
  }
  announcer_.finish(file);
}

void Gatherer::decode_frames() {
  if (missed_frames_) expect_frames();
  while (decoders_.size() < workers_) decoders_.push_back(std::make_unique<FrameDecoder>(rows_.cache()));
  for (const auto& decoder : decoders_) decoder->use(&rows_.view());
  const auto misses = [&] {
    uint64_t total = 0;
    for (const auto& decoder : decoders_) total += decoder->buffer().misses;
    return total;
  };
  const uint64_t misses_before = misses();
  task_starts_.push_back(jobs_.size());
  pool_.run(task_starts_.size() - 1, workers_, [&](size_t task, size_t worker) {
    FrameDecoder& decoder = *decoders_[worker];
    decoder.forget_outputs();
    for (size_t i = task_starts_[task]; i < task_starts_[task + 1]; ++i) {
      decoder.decode(*jobs_[i].leaf, &refs_[jobs_[i].refs], *jobs_[i].owner, false, jobs_[i].out);
    }
  });
  missed_frames_ = misses() != misses_before;
}

std::pair<uint64_t, uint64_t> Gatherer::finish() {
  located_.clear();
  std::pair counts(std::exchange(rows_.buffer().hits, 0), std::exchange(rows_.buffer().misses, 0));
  for (const auto& decoder : decoders_) {
    decoder->use(nullptr);
    counts.first += std::exchange(decoder->buffer().hits, 0);
    counts.second += std::exchange(decoder->buffer().misses, 0);
  }
  return counts;
}

}  // namespace replaydb
