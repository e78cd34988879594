#pragma once

#include <deque>
#include <limits>

#include "base/record.h"
#include "codec/tile.h"
#include "codec/tile_set.h"

namespace replaydb::fuzz {

// Changes the members of a valid record as a fuzzer's input says, and seals the record again. Random bytes
// would almost never get past a record's counts, so they would not reach the code that uses its values.
class RecordMutator {
 public:
  // The input is a list of these.
  struct Mutation {
    uint16_t member;    // All numbers, lists and optionals are counted, in the order of the record's bytes.
    uint16_t position;  // It picks an item if the member is a list.
    uint8_t operation;
    uint8_t operand;
  };

  // The result has a valid checksum. If the input has a few bytes left over, they change one encoded byte,
  // which can be a count or a flag.
  template <class Record>
  static Bytes mutate(Record record, ByteSpan input) {
    RecordMutator mutator;
    for (; input.size() >= sizeof(Mutation); input = input.subspan(sizeof(Mutation)))
      mutator.apply(load<Mutation>(input.data()), record);
    Bytes bytes = encode_record(record);
    if (input.size() == sizeof(Mutation) - 1) {
      bytes[load<uint32_t>(input.data()) % bytes.size()] = input.back();
      seal(bytes);
    }
    return bytes;
  }

  // A record's fields() calls these two.
  void operator()(auto&&... members) { (visit(members), ...); }
  void extensions(auto&&... all) { (std::apply(*this, all.members), ...); }

 private:
  static constexpr size_t kChecksumBytes = sizeof(uint64_t);

  static void seal(std::span<std::byte> record) {
    const size_t size = record.size() - kChecksumBytes;
    save(&record[size], hash64(record.first(size)));
  }
  static bool has_valid_checksum_record(ByteSpan bytes) {
    if (bytes.size() < kChecksumBytes) return false;
    const size_t size = bytes.size() - kChecksumBytes;
    return hash64(bytes.first(size)) == load<uint64_t>(&bytes[size]);
  }

  // The first walk only counts the members.
  void apply(const Mutation& mutation, auto& record) {
    mutation_ = mutation;
    chosen_ = SIZE_MAX;
    visited_ = 0;
    visit(record);
    chosen_ = mutation.member % std::exchange(visited_, 0);
    visit(record);
  }

  bool is_chosen() { return visited_++ == chosen_; }

  template <class T>
  void visit(T& member) {
    if constexpr (Plain<T>) {
      if (is_chosen()) change_number(member);
    } else if constexpr (requires { member.has_value(); }) {
      if (is_chosen()) member ? member.reset() : void(member.emplace());
      if (member) visit(*member);
    } else if constexpr (requires { member.begin(); }) {
      visit_list(member);
    } else {
      member.fields(*this);
    }
  }

  template <class List>
  void visit_list(List& list) {
    if constexpr (requires { list.clear(); }) {
      if (is_chosen()) change_length(list);
    }
    if constexpr (PlainArray<List>) {
      if (is_chosen()) change_item(std::span(list));
    } else {
      for (auto&& item : list) visit(item);
    }
  }

  // Bytes may hold a record of their own, such as a schema.
  void visit(Bytes& bytes) {
    const bool was_sealed = chosen_ - visited_ < 2 && has_valid_checksum_record(bytes);
    visit_list(bytes);
    if (was_sealed && bytes.size() >= kChecksumBytes) seal(bytes);
  }

  void visit(ByteSpan& borrowed) {
    if (chosen_ - visited_ >= 2) return void(visited_ += 2);
    Bytes& copy = copies_.emplace_back(borrowed.begin(), borrowed.end());
    visit(copy);
    borrowed = copy;
  }

  void visit(AddressedTile& tile) {
    const size_t first = visited_;
    tile.fields(*this);
    if (chosen_ < first || chosen_ >= visited_) return;
    if (tile.bytes.size() < sizeof(TileHeader) || tile.bytes.size() > kLargestTile) return;
    Bytes& copy = copies_.emplace_back(tile.bytes.begin(), tile.bytes.end());
    seal_tile(codec_of(copy), tile.address, copy);
    tile.bytes = copy;
  }

  template <class List>
  void change_length(List& list) const {
    if (list.empty()) return list.resize(1);
    const auto item = list.begin() + mutation_.position % std::ssize(list);
    switch (mutation_.operation % 5) {
      case 0:
        return list.clear();
      case 1:
        return void(list.erase(item));
      case 2:
        return void(list.erase(item, list.end()));
      case 3:
        return void(list.insert(item, typename List::value_type(*item)));
      default:
        return std::iter_swap(item, list.begin());
    }
  }

  // A change to bytes has the width of a u32, since the bytes often hold sizes and offsets.
  template <class T, size_t kSize>
  void change_item(std::span<T, kSize> items) const {
    if (items.empty()) return;
    const size_t at = mutation_.position % items.size();
    if constexpr (std::is_same_v<T, std::byte>) {
      if (const size_t word = at / 4 * 4; word + 4 <= items.size())
        return save(&items[word], static_cast<uint32_t>(changed(load<uint32_t>(&items[word]), 32)));
    }
    change_number(items[at]);
  }

  template <class T>
  void change_number(T& number) const {
    if constexpr (std::is_same_v<T, bool>) {
      number = !number;
    } else if constexpr (std::is_floating_point_v<T>) {
      using Limits = std::numeric_limits<T>;
      const std::array<T, 8> values = {0,
                                       -1,
                                       2 * number,
                                       number / 2,
                                       Limits::denorm_min(),
                                       Limits::max(),
                                       Limits::infinity(),
                                       Limits::quiet_NaN()};
      number = values[mutation_.operation % values.size()];
    } else {
      uint64_t bits = 0;
      std::memcpy(&bits, &number, sizeof number);
      bits = changed(bits, 8 * sizeof number);
      std::memcpy(&number, &bits, sizeof number);
    }
  }

  [[nodiscard]] uint64_t changed(uint64_t number, unsigned bits) const {
    const uint64_t operand = mutation_.operand;
    const uint64_t bit = uint64_t{1} << operand % bits;
    const std::array<uint64_t, 8> values = {0,
                                            operand,
                                            number + 1 + operand % 4,
                                            number - 1 - operand % 4,
                                            number + operand,
                                            number ^ bit,
                                            bit - 1,
                                            ~(operand % 4)};
    return values[mutation_.operation % values.size()];
  }

  Mutation mutation_{};
  size_t chosen_ = 0;
  size_t visited_ = 0;
  std::deque<Bytes> copies_;  // The record borrows these in place of the bytes that were changed.
};

}  // namespace replaydb::fuzz
