#pragma once

#include "format/update_format.h"
#include "fuzz/example_store.h"
#include "fuzz/record_mutator.h"
#include "lmdb/lmdb_reader.h"
#include "lmdb/transaction.h"

namespace replaydb::fuzz {

// This target replaces a journal record or a drop record of a real store, and then uses the store.
class ChangeRecords {
 public:
  ChangeRecords() {
    const Store store = Store::open(scratch_.path(), example_options());
    ids_ = add_examples(store, 0, kSteps);
    add_late_column(store);
    store.flush();
    store.drop_episodes(store.episodes({.numbers = std::vector<int64_t>{1, 3, -1}}));
    store.update(std::span(ids_).first(4), ExampleStep(3).updates());
    store.close();
    scratch_.save_files();
  }

  // The input's first byte says whether a writer also works on the store, and the rest mutates the record.
  template <class Record>
  [[nodiscard]] bool run(ByteSpan input) const {
    const bool writes = load<uint8_t>(input.data()) % 4 == 0;
    return use_with(RecordMutator::mutate(original<Record>(), input.subspan(1)), kind_of<Record>(), writes);
  }

  template <class Record>
  [[nodiscard]] Record original() const {
    scratch_.restore_files();
    const File data(scratch_.path() / kDataFile, O_RDONLY);
    const LmdbReader reader(data);
    return decode_record<Record>(reader.find(key_of(reader, kind_of<Record>())).value(), "the original");
  }

  // Returns whether all calls succeeded with `record` in the place of the original.
  [[nodiscard]] bool use_with(const Bytes& record, Kind kind, bool writes) const {
    scratch_.restore_files();
    replace(kind, record);
    Outcome outcome;
    with_handle(scratch_.path(), writes ? Mode::append : Mode::read, outcome, [&](const Store& store) {
      read_in_every_way(store, outcome);
      if (writes) write_in_every_way(store, outcome);
    });
    if (writes) outcome.attempt([&] { verify(scratch_.path(), {.full = true}); });
    return outcome.accepted();
  }

 private:
  static constexpr int64_t kSteps = 28;

  template <class Record>
  static Kind kind_of() {
    return std::is_same_v<Record, DropRecord> ? Kind::drops : Kind::journal;
  }

  static RecordKey key_of(const LmdbReader& reader, Kind kind) {
    RecordKey last;
    reader.scan(kind, reader.root().live.changes[kind].serials, [&](const LmdbValue& value) {
      last = value.key;
      return true;
    });
    return last;
  }

  // A handle accepts only a root that names its own transaction and has taken a serial.
  void replace(Kind kind, const Bytes& record) const {
    const File data(scratch_.path() / kDataFile, O_RDONLY);
    const LmdbReader reader(data);
    Root root = reader.root();
    Transaction transaction(data.path());
    root.transaction = transaction.number();
    ++root.next_serial;
    transaction.put(key_of(reader, kind), record);
    transaction.put({}, encode_record(root));
    transaction.commit();
  }

  // The updates fill the journal of a checked build, so that it is folded. The new steps evict old ones.
  void write_in_every_way(const Store& store, Outcome& outcome) const {
    outcome.attempt([&] { store.drop_episodes(store.episodes({.numbers = std::vector<int64_t>{-1}})); });
    outcome.attempt([&] {
      const std::vector<int64_t> added = add_examples(store, 0, kExampleCapacity - 12);
      for (const auto& ids : {added, added, ids_}) {
        store.update(ids, ExampleStep(5).updates());
        store.flush();
      }
    });
    outcome.attempt([&] { touch(store.slice(0, INT64_MAX)); });
  }

  ScratchStore scratch_;
  std::vector<int64_t> ids_;
};

}  // namespace replaydb::fuzz
