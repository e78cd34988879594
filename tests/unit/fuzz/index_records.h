#pragma once

#include "fuzz/example_store.h"
#include "fuzz/record_mutator.h"
#include "shared/shared_index.h"
#include "table/table_file.h"

namespace replaydb::fuzz {

// This target changes one record of the table of segments in a real store's shared index, and then uses the
// store.
class IndexRecords {
 public:
  // A table block consists of its keys, their checksum, and a record for each segment, as docs/format.md
  // describes. A KeyRecord takes two of these numbers: its key, and then its offset with its size on top.
  struct Keys {
    std::vector<uint64_t> numbers;
    void fields(auto& io) { io(numbers); }
  };
  struct PlacedSegment {
    uint64_t fingerprint = 0;
    uint64_t file_offset = 0;
    SegmentEntry entry;
    void fields(auto& io) { io(fingerprint, file_offset, entry); }
  };
  using List = std::vector<TableFile::Listed>;

  enum class Part : uint8_t { header, list, keys, segment };
  struct Plan {
    Part part = Part::list;
    size_t index = 0;  // It picks the block, and the record in the block.
    bool writes = false;
    bool blocks_fit_ram = true;  // Otherwise the handle looks each segment up in the index.
  };
  // Takes the encoded record that the plan has picked, and returns the bytes to put in its place.
  using Change = std::function<Bytes(const Bytes&)>;

  IndexRecords() {
    const Store store = Store::open(scratch_.path(), example_options());
    // The serials decide where the blocks begin, so they must not depend on the timing of background commits.
    for (int64_t t = 0; t < kExampleCapacity; ++t) {
      add_examples(store, t, t + 1, kFrameBytes);
      store.flush();
    }
    store.close();
    Store::open(scratch_.path(), example_options()).close();
    scratch_.save_files();
    const TableFile table(scratch_.path());
    list_ = table.read_list(table.read_header());
    if (list_.size() < 2) throw std::logic_error("the fuzzed store needs several closed table blocks");
  }

  // The input's first two bytes make the plan, and the rest mutates the record.
  [[nodiscard]] bool run(ByteSpan input) const {
    constexpr std::array kParts = {Part::header, Part::list,    Part::list,    Part::list,
                                   Part::keys,   Part::segment, Part::segment, Part::segment};
    const auto flags = load<uint8_t>(input.data());
    const Plan plan{kParts[flags % 8], load<uint8_t>(&input[1]), flags / 8 % 4 == 0, flags / 32 % 2 == 0};
    return use_with(plan, [&](const Bytes& record) {
      const auto mutate = [&]<class Record>(const Record&) {
        return RecordMutator::mutate(decode_record<Record>(record, "the original"), input.subspan(2));
      };
      if (plan.part == Part::header) return mutate(TableFile::Header());
      if (plan.part == Part::list) return mutate(List());
      return plan.part == Part::keys ? mutate(Keys()) : mutate(PlacedSegment());
    });
  }

  // Returns whether all calls succeeded.
  [[nodiscard]] bool use_with(const Plan& plan, const Change& change) const {
    scratch_.restore_files();
    rewrite_index(plan, change);
    Outcome outcome;
    with_handle(scratch_.path(), plan.writes ? Mode::append : Mode::read, outcome, [&](const Store& store) {
      read_in_every_way(store, outcome);
      if (!plan.writes) return;
      add_examples(store, 0, kExampleCapacity / 3, kFrameBytes);
      store.flush();
      touch(store.sample(4));
    });
    return outcome.accepted();
  }

 private:
  static constexpr int64_t kFrameBytes = 20'000;  // About three steps then fill a segment.

  // A changed record may have another size, so the block and the list go to the end of the file.
  void rewrite_index(const Plan& plan, const Change& change) const {
    const File file(scratch_.path() / kIndexFile, O_RDWR);
    const auto append = [&](const Bytes& bytes) {
      const TableFile::Extent extent{file.size(), bytes.size()};
      file.write(extent.offset, bytes);
      return extent;
    };
    const auto changed_if = [&](Part part, const Bytes& record) {
      return plan.part == part ? change(record) : record;
    };
    List list = list_;
    TableFile::Listed& block = list[plan.index % list.size()];
    block.extent = append(
        changed_block(file.read(block.extent.offset, block.extent.bytes), block.summary, plan, change));
    for (TableFile::Listed& each : list) each.summary.list_bytes += plan.blocks_fit_ram ? 0 : kMiB;
    const Bytes encoded = changed_if(Part::list, encode_record(list));
    file.write(kTableHeaderAt,
               changed_if(Part::header, encode_record(TableFile::Header{append(encoded), hash64(encoded)})));
  }

  [[nodiscard]] Bytes changed_block(Bytes block, const SegmentSummary& summary, const Plan& plan,
                                    const Change& change) const {
    const size_t nth = plan.index / list_.size();
    std::vector<TableFile::KeyRecord> records(summary.keys[0] + summary.keys[1] + summary.keys[2]);
    const auto key_bytes = std::as_writable_bytes(std::span(records));
    copy_bytes(key_bytes.data(), ByteSpan(block).first(key_bytes.size()));
    if (plan.part == Part::segment) {
      const TableFile::KeyRecord chosen = records[nth % summary.keys[0]];
      const auto begin = block.begin() + chosen.offset;
      const Bytes record = change({begin, begin + chosen.bytes});
      const auto growth = static_cast<uint32_t>(record.size()) - chosen.bytes;
      block.insert(block.erase(begin, begin + chosen.bytes), record.begin(), record.end());
      for (TableFile::KeyRecord& each : records) {
        each.bytes += each.offset == chosen.offset ? growth : 0;
        each.offset += each.offset > chosen.offset ? growth : 0;
      }
    } else if (plan.part == Part::keys) {
      Keys keys{std::vector<uint64_t>(2 * records.size())};
      std::memcpy(keys.numbers.data(), key_bytes.data(), key_bytes.size());
      Bytes changed = change(encode_record(keys));
      changed.resize(sizeof(uint32_t) + key_bytes.size());  // The summary fixes the number of keys.
      copy_bytes(key_bytes.data(), ByteSpan(changed).subspan(sizeof(uint32_t)));
    }
    copy_bytes(block.data(), key_bytes);
    save(&block[key_bytes.size()], hash64(key_bytes, summary.fingerprint));
    return block;
  }

  ScratchStore scratch_;
  List list_;
};

}  // namespace replaydb::fuzz
