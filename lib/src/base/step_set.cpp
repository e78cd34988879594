#include "base/step_set.h"

#include <lz4.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "base/record.h"

namespace replaydb {
namespace {

// Returns the last index below `count` whose key is at most `wanted`, or else 0. The search has no branch,
// since draws come in random order.
size_t last_at_most(size_t count, uint64_t wanted, const auto& key) {
  size_t index = 0;
  for (; count > 1; count -= count / 2) index += key(index + count / 2) <= wanted ? count / 2 : 0;
  return index;
}

uint32_t nth_bit(uint64_t word, uint32_t rank) {
  uint32_t bit = 0;
  for (uint32_t half = 32; half > 0; half /= 2) {
    const auto below = static_cast<uint32_t>(std::popcount(word >> bit & ((uint64_t{1} << half) - 1)));
    bit += rank >= below ? half : 0;
    rank -= rank >= below ? below : 0;
  }
  return bit;
}

void set_bits(std::span<uint64_t> words, uint64_t begin, uint64_t end, bool value) {
  while (begin < end) {
    const uint64_t count = std::min(end - begin, 64 - begin % 64);
    const uint64_t mask = ~uint64_t{0} >> (64 - count) << begin % 64;
    words[begin / 64] = value ? words[begin / 64] | mask : words[begin / 64] & ~mask;
    begin += count;
  }
}

// Returns the first bit from `begin` on that equals `value`, or `end`.
uint32_t find_bit(std::span<const uint64_t> words, uint32_t begin, uint32_t end, bool value) {
  for (; begin < end; begin += 64 - begin % 64) {
    const uint64_t rest = (value ? words[begin / 64] : ~words[begin / 64]) >> begin % 64;
    if (rest != 0) return std::min<uint32_t>(end, begin + std::countr_zero(rest));
  }
  return end;
}

struct EncodedSet {
  struct Chunk {
    uint64_t first_seq = 0;
    std::vector<char> bitmap;  // in lz4
    void fields(auto& io) { io(first_seq, bitmap); }
  };

  std::vector<Chunk> chunks;
  void fields(auto& io) { io(chunks); }
};

}  // namespace

// Holds the members among kChunkSteps seqs: as runs while those take less room, and else as a bitmap.
class StepSet::Chunk {
 public:
  explicit Chunk(const Bits& bits) {
    for (uint32_t end = 0, begin = 0; runs_.size() <= kMaxRuns; count_ += end - begin) {
      if ((begin = find_bit(bits, end, kChunkSteps, true)) == kChunkSteps) {
        runs_.shrink_to_fit();
        return;
      }
      end = find_bit(bits, begin, kChunkSteps, false);
      runs_.push_back(
          {static_cast<uint16_t>(begin), static_cast<uint16_t>(end - 1), static_cast<uint16_t>(count_)});
    }
    runs_ = std::vector<Run>();
    words_.assign(bits.begin(), bits.end());
    count_ = 0;
    for (size_t word = 0; word < bits.size(); count_ += std::popcount(bits[word++])) {
      if (word % kBlockWords == 0) before_.push_back(count_);
    }
  }

  [[nodiscard]] uint32_t count() const { return count_; }
  [[nodiscard]] size_t memory_bytes() const {
    return sizeof(Entry) + sizeof(Chunk) + runs_.size() * sizeof(Run) + 8 * words_.size() +
           2 * before_.size();
  }

  [[nodiscard]] bool contains(uint32_t at) const {
    if (!words_.empty()) return (words_[at / 64] >> at % 64 & 1) != 0;
    const Run& run = run_at(at);
    return run.first <= at && at <= run.last;
  }

  [[nodiscard]] uint32_t count_before(uint32_t at) const {
    if (words_.empty()) {
      const Run& run = run_at(at);
      return run.before + std::clamp<uint32_t>(at, run.first, run.last + 1) - run.first;
    }
    uint32_t count = before_[at / 64 / kBlockWords];
    for (size_t word = at / 64 / kBlockWords * kBlockWords; word < at / 64; ++word)
      count += std::popcount(words_[word]);
    return count + std::popcount(words_[at / 64] & ((uint64_t{1} << at % 64) - 1));
  }

  [[nodiscard]] uint32_t nth(uint32_t rank) const {
    if (!words_.empty()) return nth_in_words(rank, true);
    const Run& run = runs_[last_at_most(runs_.size(), rank, [&](size_t i) { return runs_[i].before; })];
    return run.first + rank - run.before;
  }

  [[nodiscard]] uint32_t nth_absent(uint32_t rank) const {
    if (!words_.empty()) return nth_in_words(rank, false);
    if (rank < runs_[0].first) return rank;
    const auto absent_before = [&](size_t i) { return uint32_t{runs_[i].first} - runs_[i].before; };
    const size_t index = last_at_most(runs_.size(), rank, absent_before);
    return runs_[index].last + 1 + rank - absent_before(index);
  }

  void each_run(uint32_t begin, uint32_t end, const auto& visit) const {
    if (words_.empty()) {
      for (const Run* run = &run_at(begin); run != runs_.data() + runs_.size() && run->first < end; ++run) {
        if (run->last >= begin)
          visit(std::max<uint32_t>(run->first, begin), std::min<uint32_t>(run->last + 1, end));
      }
      return;
    }
    while ((begin = find_bit(words_, begin, end, true)) < end) {
      const uint32_t first = std::exchange(begin, find_bit(words_, begin, end, false));
      visit(first, begin);
    }
  }

  void copy_to(Bits& bits) const {
    std::ranges::copy(words_, bits.begin());
    for (const Run& run : runs_) set_bits(bits, run.first, run.last + 1, true);
  }

 private:
  struct Run {
    uint16_t first;
    uint16_t last;
    uint16_t before;  // how many members the earlier runs have
  };
  static constexpr size_t kMaxRuns = 1024;
  static constexpr size_t kBlockWords = 4;

  [[nodiscard]] const Run& run_at(uint32_t at) const {
    return runs_[last_at_most(runs_.size(), at, [&](size_t i) { return runs_[i].first; })];
  }

  [[nodiscard]] uint32_t nth_in_words(uint32_t rank, bool member) const {
    const auto before = [&](size_t block) {
      return member ? before_[block] : block * kBlockWords * 64 - before_[block];
    };
    const size_t block = last_at_most(before_.size(), rank, before);
    rank -= before(block);
    for (size_t index = block * kBlockWords;; ++index) {
      const uint64_t word = member ? words_[index] : ~words_[index];
      const auto count = static_cast<uint32_t>(std::popcount(word));
      if (rank < count) return 64 * index + nth_bit(word, rank);
      rank -= count;
    }
  }

  uint32_t count_ = 0;
  std::vector<Run> runs_;
  std::vector<uint64_t> words_;
  std::vector<uint16_t> before_;  // for each block of words, how many members precede it
};

// Returns the entry whose chunk covers `seq`, or else the next entry.
std::vector<StepSet::Entry>::const_iterator StepSet::entry_from(uint64_t seq) const {
  return std::ranges::lower_bound(entries_, seq - seq % kChunkSteps, {}, &Entry::first_seq);
}

bool StepSet::has(uint64_t seq) const {
  const auto entry = entry_from(seq);
  return entry != entries_.end() && entry->first_seq <= seq && entry->chunk->contains(seq % kChunkSteps);
}

uint64_t StepSet::count_before(uint64_t seq) const {
  const auto entry = entry_from(seq);
  if (entry == entries_.end()) return empty() ? 0 : entries_.back().before + entries_.back().chunk->count();
  return entry->before + (entry->first_seq <= seq ? entry->chunk->count_before(seq % kChunkSteps) : 0);
}

uint64_t StepSet::nth(uint64_t rank) const {
  const Entry& entry =
      entries_[last_at_most(entries_.size(), rank, [&](size_t i) { return entries_[i].before; })];
  return entry.first_seq + entry.chunk->nth(rank - entry.before);
}

uint64_t StepSet::nth_absent(uint64_t rank) const {
  if (empty() || rank < entries_[0].first_seq) return rank;
  const auto absent_before = [&](size_t i) { return entries_[i].first_seq - entries_[i].before; };
  const size_t index = last_at_most(entries_.size(), rank, absent_before);
  const auto& [first_seq, before, chunk] = entries_[index];
  const uint64_t rest = rank - absent_before(index);
  return first_seq + (rest < kChunkSteps - chunk->count() ? chunk->nth_absent(rest) : rest + chunk->count());
}

void StepSet::each_run(uint64_t begin, uint64_t end, const RunVisitor& visit) const {
  for (auto entry = entry_from(begin); begin < end && entry != entries_.end() && entry->first_seq < end;
       ++entry) {
    const uint64_t first = entry->first_seq;
    entry->chunk->each_run(std::max(begin, first) - first, std::min(end - first, kChunkSteps),
                           [&](uint32_t from, uint32_t to) { visit(first + from, first + to); });
  }
}

void StepSet::each_changed_chunk(const StepSet& earlier, const RunVisitor& visit) const {
  for (const Entry& entry : entries_) {
    const auto old = earlier.entry_from(entry.first_seq);
    if (old == earlier.entries_.end() || old->chunk != entry.chunk)
      visit(entry.first_seq, entry.first_seq + kChunkSteps);
  }
}

void StepSet::edit(uint64_t first_seq, const std::function<void(Bits&)>& change) {
  auto entry = entries_.begin() + (entry_from(first_seq) - entries_.begin());
  const bool had = entry != entries_.end() && entry->first_seq == first_seq;
  Bits bits{};
  if (had) entry->chunk->copy_to(bits);
  const Bits old_bits = bits;
  change(bits);
  if (bits == old_bits) return;
  const auto chunk = std::make_shared<const Chunk>(bits);
  if (!had) entry = entries_.insert(entry, {first_seq, count_before(first_seq), nullptr});
  const auto old = std::exchange(entry->chunk, chunk);
  memory_bytes_ += (chunk->count() > 0 ? chunk->memory_bytes() : 0) - (had ? old->memory_bytes() : 0);
  const uint64_t gained = uint64_t{chunk->count()} - (had ? old->count() : 0);
  for (entry = chunk->count() > 0 ? entry + 1 : entries_.erase(entry); entry != entries_.end(); ++entry)
    entry->before += gained;
}

void StepSet::assign(std::span<const int64_t> seqs, bool member) {
  for (auto next = seqs.begin(); next != seqs.end();) {
    const uint64_t first = *next - *next % kChunkSteps;
    edit(first, [&](Bits& bits) {
      for (; next != seqs.end() && *next - first < kChunkSteps; ++next)
        set_bits(bits, *next - first, *next - first + 1, member);
    });
  }
}

void StepSet::remove(uint64_t begin, uint64_t end) {
  while (count(begin, end) > 0) {
    const uint64_t member = nth(count_before(begin));
    const uint64_t first = member - member % kChunkSteps;
    edit(first,
         [&](Bits& bits) { set_bits(bits, member - first, std::min(end - first, kChunkSteps), false); });
  }
}

std::vector<uint16_t> StepSet::bounds(uint64_t first_seq) const {
  std::vector<uint16_t> bounds;
  each_run(first_seq, first_seq + kChunkSteps, [&](uint64_t begin, uint64_t end) {
    bounds.push_back(begin - first_seq);
    bounds.push_back(end - 1 - first_seq);
  });
  return bounds;
}

void StepSet::set_bounds(uint64_t first_seq, std::span<const uint16_t> bounds) {
  edit(first_seq, [&](Bits& bits) {
    bits = {};
    for (size_t i = 0; i + 1 < bounds.size(); i += 2) set_bits(bits, bounds[i], bounds[i + 1] + 1, true);
  });
}

Bytes StepSet::encode() const {
  EncodedSet encoded;
  std::array<char, LZ4_COMPRESSBOUND(sizeof(Bits))> buffer{};
  for (const Entry& entry : entries_) {
    Bits bits{};
    entry.chunk->copy_to(bits);
    const int size = LZ4_compress_default(reinterpret_cast<const char*>(bits.data()), buffer.data(),
                                          sizeof bits, buffer.size());
    encoded.chunks.push_back({entry.first_seq, {buffer.begin(), buffer.begin() + size}});
  }
  return encode_record(encoded);
}

StepSet StepSet::decode(ByteSpan sealed) {
  StepSet set;
  for (const EncodedSet::Chunk& chunk : decode_record<EncodedSet>(sealed, "a set of steps").chunks) {
    set.edit(chunk.first_seq, [&](Bits& bits) {
      const int size = LZ4_decompress_safe(chunk.bitmap.data(), reinterpret_cast<char*>(bits.data()),
                                           static_cast<int>(chunk.bitmap.size()), sizeof bits);
      if (size != sizeof bits) fail<CorruptError>("a set of steps is damaged");
    });
  }
  return set;
}

StepSet& StepCollector::settle() {
  if (recent_.empty()) return set_;
  std::vector seqs(recent_.begin(), recent_.end());
  std::ranges::sort(seqs);
  set_.add(seqs);
  recent_ = decltype(recent_)();
  return set_;
}

void Ranking::mask(uint64_t first, std::span<float> masses) const {
  const auto zero = [&](uint64_t begin, uint64_t end) {
    std::fill_n(masses.data() + (begin - first), end - begin, 0.0F);
  };
  if (which_ == Of::others) return set_->each_run(first, first + masses.size(), zero);
  uint64_t done = first;
  set_->each_run(first, first + masses.size(),
                 [&](uint64_t begin, uint64_t end) { zero(std::exchange(done, end), begin); });
  zero(done, first + masses.size());
}

}  // namespace replaydb
