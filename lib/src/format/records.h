#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <compare>
#include <optional>
#include <string>
#include <vector>

#include "base/record.h"
#include "format/format_1.h"
#include "format/serial_set.h"

// The records in LMDB, as plain data with no locks. docs/format.md describes the bytes. A new member must go
// in an extension, which older releases skip.
//
// Three kinds of numbers recur:
// - An id names a step, and is never reused.
// - A seq is a step's position in the order of arrival.
// - A serial names an LMDB value. Each new value takes the next serial.
namespace replaydb {

inline constexpr int kFormatVersion = 2;

enum class Kind : uint8_t {
  checkpoint = 'C',
  drops = 'D',
  schema = 'F',
  journal = 'J',
  log = 'L',
  metadata = 'M',
  pack = 'P',  // in two parts, like a segment
  root = 'R',
  segment = 'S',  // part 0 is its entry, part 1 its bytes
  streams = 'T',
  overlay = 'U',  // in two parts, like a segment
  state = 'X',
};

// Every value but the root is written once, under a serial that is never used again.
struct RecordKey {
  Kind kind = Kind::root;
  uint64_t serial = 0;
  uint8_t part = 0;

  using Encoded = std::array<std::byte, 10>;
  auto operator<=>(const RecordKey&) const = default;

  [[nodiscard]] Encoded encode() const {
    Encoded bytes{static_cast<std::byte>(kind)};
    save(&bytes[1], __builtin_bswap64(serial));
    bytes[9] = std::byte{part};
    return bytes;
  }

  static RecordKey decode(const std::byte* bytes) {
    return {load<Kind>(bytes), __builtin_bswap64(load<uint64_t>(bytes + 1)), load<uint8_t>(bytes + 9)};
  }
};

inline constexpr std::array kValueKinds = {Kind::checkpoint, Kind::drops,    Kind::schema, Kind::journal,
                                           Kind::log,        Kind::metadata, Kind::pack,   Kind::segment,
                                           Kind::streams,    Kind::overlay,  Kind::state};
inline constexpr std::array kChangeKinds = {Kind::drops, Kind::journal, Kind::pack, Kind::overlay};

constexpr bool has_two_parts(Kind kind) {
  return kind == Kind::segment || kind == Kind::pack || kind == Kind::overlay;
}

// The serials of the values that a root, a version or a checkpoint holds. Values that nothing holds are
// garbage.
struct SerialsByKind {
  std::array<SerialSet, kValueKinds.size()> sets;

  SerialSet& operator[](Kind kind) {
    return sets[std::ranges::find(kValueKinds, kind) - kValueKinds.begin()];
  }
  const SerialSet& operator[](Kind kind) const { return const_cast<SerialsByKind&>(*this)[kind]; }
  void add(const SerialsByKind& other) {
    for (size_t i = 0; i < sets.size(); ++i) sets[i].add(other.sets[i]);
  }
};

// The progress of a compaction of the priority log, which appends a copy of all masses, a piece per commit.
// Once the copy is complete, the older part of the log can be deleted.
struct LogCompaction {
  uint64_t first_serial = 0;
  uint64_t log_bytes_before = 0;
  uint64_t next_seq = 0;
  uint64_t end_seq = 0;
  uint64_t needs_begin_seq = 0;  // the copy has skipped the steps before this seq
  void fields(auto& io) { io(first_serial, log_bytes_before, next_seq, end_seq, needs_begin_seq); }
};

struct StreamsRef {
  uint32_t slot = 0;
  uint64_t serial = 0;
  void fields(auto& io) { io(slot, serial); }
};

// A version's values of one kind.
struct HeldValues {
  SerialSet serials;
  uint64_t digest = 0;
  uint64_t bytes = 0;  // the values' total size; each value counts for at least one byte

  void fields(auto& io) { io(serials, digest, bytes); }
  bool operator==(const HeldValues&) const = default;
  [[nodiscard]] bool empty() const { return bytes == 0; }
  static uint64_t digest_of(uint64_t serial) { return hash64(bytes_of(serial)); }

  void add(uint64_t serial, uint64_t size) {
    serials.add(serial);
    digest ^= digest_of(serial);
    bytes += size;
  }
  void remove(uint64_t serial, uint64_t size) {
    serials.remove(serial);
    digest ^= digest_of(serial);
    bytes -= size;
    if (empty()) *this = {};
  }
};

// What has changed in a version since its steps were added: updates, drops, and late fields (fields that were
// added after the first step, for which rows have no room). update_format.h describes the values.
struct Changes {
  Bytes late_fields;           // a SchemaRecord
  uint64_t dropped_steps = 0;  // from the version's begin to its end
  std::array<HeldValues, kChangeKinds.size()> values;

  void fields(auto& io) { io(late_fields, dropped_steps, values); }
  bool operator==(const Changes&) const = default;
  HeldValues& operator[](Kind kind) {
    return values[std::ranges::find(kChangeKinds, kind) - kChangeKinds.begin()];
  }
  const HeldValues& operator[](Kind kind) const { return const_cast<Changes&>(*this)[kind]; }

  [[nodiscard]] bool has_updates() const {
    return !(*this)[Kind::journal].empty() || !(*this)[Kind::overlay].empty();
  }
  [[nodiscard]] uint64_t bytes() const {
    uint64_t total = 0;
    for (const HeldValues& held : values) total += held.bytes;
    return total;
  }
};

// A version is the contents of the live store or of a checkpoint: a range of seqs, and the serials of the
// values behind that range. Versions share values, so a checkpoint copies no steps.
struct Version {
  uint64_t begin_seq = 0;
  uint64_t end_seq = 0;
  uint64_t added = 0;
  SerialSet segments;
  uint64_t digest = 0;  // the XOR of the segments' salts
  SerialSet log;
  uint64_t log_bytes = 0;
  std::optional<LogCompaction> compaction;
  double largest_priority = 1;
  std::vector<StreamsRef> streams;  // newest first
  Changes changes;                  // in an extension of the record that has the version

  void fields(auto& io) {
    io(begin_seq, end_seq, added, segments, digest, log, log_bytes, compaction, largest_priority, streams);
  }
  [[nodiscard]] bool is_valid() const {
    return begin_seq <= end_seq && end_seq >> 62 == 0 && segments.is_valid() && log.is_valid() &&
           changes.dropped_steps <= end_seq - begin_seq &&
           std::ranges::all_of(changes.values,
                               [](const HeldValues& held) { return held.serials.is_valid(); });
  }
  [[nodiscard]] uint64_t steps() const { return end_seq - begin_seq - changes.dropped_steps; }

  [[nodiscard]] SerialsByKind holdings() const {
    SerialsByKind held;
    held[Kind::segment] = segments;
    held[Kind::log] = log;
    for (const Kind kind : kChangeKinds) held[kind] = changes[kind].serials;
    for (const StreamsRef& ref : streams) held[Kind::streams].add(ref.serial);
    return held;
  }
};

// A slot is a writing handle's entry in the root. The states of the handle's streams stay under the slot's
// number for the next handle that takes the slot.
struct WriterSlot {
  uint32_t number = 0;
  uint64_t token = 0;
  uint64_t buffers_committed = 0;
  uint64_t heap_floor = 0;  // the handle's uncommitted rows may refer to addresses from here to heap_end
  uint64_t heap_end = 0;
  void fields(auto& io) { io(number, token, buffers_committed, heap_floor, heap_end); }
};

// How many steps of a writer in another process have been stored.
struct SenderPosition {
  uint64_t sender = 0;
  uint64_t position = 0;
  bool operator==(const SenderPosition&) const = default;
  void fields(auto& io) { io(sender, position); }
};
inline constexpr size_t kMaxSenders = 16384;  // the most positions that a root remembers

inline std::optional<uint64_t> find_position(std::span<const SenderPosition> newest_last, uint64_t sender) {
  for (const SenderPosition& entry : newest_last | std::views::reverse) {
    if (entry.sender == sender) return entry.position;
  }
  return {};
}

struct PrioritySettings {
  double alpha = 0;
  double eps = 0;
  void fields(auto& io) { io(alpha, eps); }
};

struct NamedCodec {
  uint8_t number = 0;
  std::string name;
  bool operator==(const NamedCodec&) const = default;
  void fields(auto& io) { io(number, name); }
};

// What a release must support to use the store. Features and codecs are listed by name, so that an older
// release can say what it lacks.
struct Requirements {
  std::vector<std::string> to_read;
  std::vector<std::string> to_write;
  std::vector<NamedCodec> codecs;  // every codec that the store's tiles have used
};

// A branch is a run of commits in the history of a store and its copies. A copy that is written to continues
// in a new branch.
struct Branch {
  uint64_t id = 0;
  uint64_t end_serial = 0;
  bool operator==(const Branch&) const = default;
  void fields(auto& io) { io(id, end_serial); }
};

// The only record that commits overwrite. It has the live version, and leads to every other value.
struct Root {
  uint64_t store_id = 0;
  uint64_t generation_id = 0;  // changes when the live version is replaced rather than appended to
  uint64_t next_serial = 1;
  uint64_t next_id = 0;
  uint64_t next_address = 0;
  std::optional<uint64_t> capacity;
  std::optional<uint64_t> max_disk;
  std::optional<PrioritySettings> priorities;
  uint64_t schema_serial = 0;
  SerialSet checkpoints;
  uint64_t unnamed_checkpoints = 0;  // ever taken
  bool has_garbage = false;          // values that nothing holds may exist
  bool untouched_copy = false;
  std::vector<WriterSlot> writers;
  Version live;
  bool is_format_2 = false;
  uint64_t transaction = 0;  // the LMDB transaction that stored this root; zero in format 1
  Requirements requirements;
  // The newest comes last. Positions are not part of a version, so that a repeated message cannot undo a
  // restore.
  std::vector<SenderPosition> senders;
  uint64_t branch = 0;           // zero unless `copy` made this store
  std::vector<Branch> ancestry;  // the branches that this store was copied from, oldest first
  uint64_t metadata_serial = 0;  // zero if the store has no metadata
  // The branch and serial at which the metadata was last set, even to an empty object. The serial is zero if
  // this is unknown.
  uint64_t metadata_change_branch = 0;
  uint64_t metadata_change_serial = 0;

  void fields(auto& io) {
    io(store_id, generation_id, next_serial, next_id, next_address);
    io.marker(format_1::kUpgradedRootMarker, is_format_2);
    io(capacity, max_disk, priorities, schema_serial, checkpoints, unnamed_checkpoints, has_garbage,
       untouched_copy, writers, live);
    io.extensions(extension(1, requirements.to_read, requirements.to_write),
                  extension(2, requirements.codecs), extension(3, transaction), extension(4, live.changes),
                  extension(5, senders), extension(6, branch, ancestry),
                  extension(7, metadata_serial, metadata_change_branch, metadata_change_serial));
  }
  [[nodiscard]] bool is_valid() const {
    return live.is_valid() && checkpoints.is_valid() && capacity != 0U && max_disk != 0U;
  }

  // The result includes the checkpoints' records, but not the values that those records hold.
  [[nodiscard]] SerialsByKind holdings() const {
    SerialsByKind held = live.holdings();
    held[Kind::schema].add(schema_serial);
    held[Kind::checkpoint] = checkpoints;
    if (metadata_serial != 0) held[Kind::metadata].add(metadata_serial);
    return held;
  }
};

struct CheckpointRecord {
  uint64_t serial = 0;
  std::string name;
  bool named = false;
  double time = 0;
  std::optional<uint64_t> capacity;
  Version version;
  uint32_t slot = 0;
  bool streams_cut = false;  // the handle had not resumed its streams since a reopen
  uint64_t seed = 0;
  uint64_t draws = 0;
  std::optional<uint64_t> state_bytes;
  SerialSet state;

  void fields(auto& io) {
    io(serial, name, named, time, capacity, version, slot, streams_cut, seed, draws, state_bytes, state);
    io.extensions(extension(1, version.changes));
  }
  [[nodiscard]] bool is_valid() const { return version.is_valid() && state.is_valid(); }

  [[nodiscard]] SerialsByKind holdings() const {
    SerialsByKind held = version.holdings();
    held[Kind::state] = state;
    return held;
  }
};

// What the user has said about the store.
struct MetadataRecord {
  uint64_t serial = 0;
  std::string json;  // in the form that compact_metadata() returns
  void fields(auto& io) { io(serial, json); }
  [[nodiscard]] bool is_valid() const { return json.starts_with('{') && json.ends_with('}'); }
};

// What each chunk of a checkpoint's state takes besides its payload: the length and the checksum.
inline constexpr uint64_t kStateChunkOverhead = 12;

// A record of the priority log. A step's mass is derived from its priority, and the step is drawn in
// proportion to it. Later records override earlier ones.
struct LogRecord {
  uint8_t reserved = 0;
  uint64_t first_seq = 0;
  std::vector<uint64_t> seqs;  // empty for a run from first_seq
  std::vector<float> masses;

  void fields(auto& io) { io(reserved, first_seq, seqs, masses); }
  [[nodiscard]] bool is_valid() const {
    return reserved == 0 && (seqs.empty() || seqs.size() == masses.size()) && first_seq >> 62 == 0 &&
           std::ranges::all_of(masses, [](float mass) { return mass >= 0 && std::isfinite(mass); });
  }
};

// A record counts for at least this much, so that many small ones also lead to a compaction.
inline uint64_t log_cost(uint64_t record_bytes) { return std::max<uint64_t>(record_bytes, 1024); }

// Where a stream (the steps of one env) stopped, so that a later handle can continue it.
struct StreamState {
  uint32_t stream = 0;
  uint64_t last_id = 0;
  uint16_t time_in_episode = 0;
  uint16_t time_in_stream = 0;
  bool open = false;
  std::vector<uint64_t> successors;  // a hash per next_X column; zero if it was absent

  void fields(auto& io) { io(stream, last_id, time_in_episode, time_in_stream, open, successors); }
};

constexpr size_t stored_stream_bytes(size_t successors) { return 21 + sizeof(uint64_t) * successors; }

}  // namespace replaydb
