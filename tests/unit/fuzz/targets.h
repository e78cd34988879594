#pragma once

#include "fuzz/change_records.h"
#include "fuzz/decoders.h"
#include "fuzz/index_records.h"
#include "fuzz/lmdb_pages.h"
#include "fuzz/remote_messages.h"

namespace replaydb::fuzz {

// A target gives one input to one part of the engine. It returns whether the engine accepted the input. If
// the engine has a fault, the target throws, aborts or makes a sanitizer report.
struct Target {
  using Run = std::function<bool(const Bytes& input)>;

  std::string name;
  size_t least_bytes;             // An input must have this many.
  std::function<Run()> prepare;   // It makes the stores that the target needs.
  bool mutates_a_record = false;  // An input of `least_bytes` then leaves the record valid.
};

// A decoder may refuse its input only with a CorruptError.
inline Target decoder(const char* name, size_t least_bytes, const std::function<void(const Bytes&)>& decode) {
  const auto run = [decode](const Bytes& input) {
    return unless_damaged([&] { return decode(input), true; }).has_value();
  };
  return {name, least_bytes, [run] { return Target::Run(run); }};
}

template <class Fixture>
Target mutator(const char* name, size_t least_bytes, bool (Fixture::*run)(ByteSpan) const) {
  const auto prepare = [run]() -> Target::Run {
    return [run, fixture = std::make_shared<const Fixture>()](const Bytes& input) {
      return (*fixture.*run)(input);
    };
  };
  return {name, least_bytes, prepare, true};
}

inline std::vector<Target> all_targets() {
  return {decoder("manifest", 0, decode_manifest),
          decoder("tile", kSettingsBytes, decode_tile),
          decoder("schema", 0, decode_schema),
          decoder("segment_entry", 0, decode_as<SegmentEntry>),
          decoder("root", 0, decode_as<Root>),
          decoder("checkpoint", 0, decode_as<CheckpointRecord>),
          decoder("priority_log", 0, decode_as<LogRecord>),
          decoder("streams", 0, decode_as<std::vector<StreamState>>),
          decoder("tile_round_trip", kSettingsBytes, round_trip_tiles),
          decoder("lmdb_pages", 0, read_fuzzed_pages),
          decoder("changed_picture", kSettingsBytes, decode_changed_picture),
          decoder("changed_jpeg", kSettingsBytes, decode_changed_jpeg),
          decoder("jpeg", 0, decode_jpeg),
          decoder("changed_video", kSettingsBytes, decode_changed_video),
          mutator("journal", 1, &ChangeRecords::run<JournalRecord>),
          mutator("drops", 1, &ChangeRecords::run<DropRecord>),
          mutator("index", 2, &IndexRecords::run),
          mutator("append_request", 1, &WriteMessages::run_append),
          mutator("update", 0, &WriteMessages::run_update),
          mutator("draw_request", 1, &DrawMessages::run_request),
          mutator("draw_reply", 1, &DrawMessages::run_reply)};
}

}  // namespace replaydb::fuzz
