#pragma once

#include "codec/tile_set.h"
#include "sampling/source.h"

// The messages between the shards of a store and its handles in other processes. Each message is a record, so
// it has a checksum. A decoded message borrows the record's bytes. Messages are no part of the file format,
// so both ends must run the same version of replaydb.
namespace replaydb {

// A schema, as Schema::decode takes it.
struct SentSchema {
  Bytes rows;
  Bytes late;
  void fields(auto& io) { io(rows, late); }
  bool operator==(const SentSchema&) const = default;

  static SentSchema of(const Schema& schema) {
    return {encode_record(schema.of_rows()), schema.encode_late()};
  }
  [[nodiscard]] SchemaRef decode() const { return Schema::decode(rows, late); }
};

// The value of an update or a late column.
struct SentCell {
  uint32_t step = 0;  // an index into the message's steps; cells are sorted by it
  uint32_t column = 0;
  Bytes bytes;
  void fields(auto& io) { io(step, column, bytes); }
};

// Consecutive steps of one writer, encoded as a store would keep them. A request has every tile that its
// steps need, even tiles that an earlier request had, so that a shard can take the request after a restart.
struct AppendRequest {
  SentSchema schema;
  uint64_t position = 0;  // how many steps the writer sent to this shard before this request
  // These have one item for each step.
  std::vector<uint32_t> streams;
  std::vector<uint8_t> begins_episode;
  std::vector<double> priorities;  // NaN for none; ends at the last step that has a priority
  Bytes rows;                      // without their headers
  std::vector<SentCell> cells;
  std::vector<AddressedTile> tiles;

  void fields(auto& io) { io(schema, position, streams, begins_episode, priorities, rows, cells, tiles); }
  [[nodiscard]] bool is_valid() const {
    return begins_episode.size() == streams.size() && priorities.size() <= streams.size();
  }
};

struct SentUpdate {
  SentSchema schema;
  std::vector<int64_t> ids;
  std::vector<SentCell> cells;
  void fields(auto& io) { io(schema, ids, cells); }
};

// Asks a shard for its share of a draw. A request for no rows asks only for the masses.
struct DrawRequest {
  struct NamedSteps : FieldOffsets {
    void fields(auto& io) { io(name, steps); }
  };

  Request request;  // its offsets are sent in `offsets`
  std::vector<NamedSteps> offsets;
  bool is_only_shard = false;  // if so, the mass of the shard's windows is not needed

  void fields(auto& io) {
    io(request.n, request.length, request.n_step, request.gamma, request.beta, request.across_episodes,
       request.pad, request.fields, request.seed, offsets, is_only_shard);
  }
};

struct SentArray {
  DType dtype = DType::uint8;
  Shape shape;
  ByteSpan bytes;
  void fields(auto& io) { io(dtype, shape, bytes); }
};

struct SentColumn {
  struct SentLosses : Losses {
    void fields(auto& io) { io(shape_as_added, jpeg, video); }
  };

  std::string name;
  std::array<std::optional<SentArray>, 3> arrays;  // as kColumnArrays lists them
  std::optional<SentLosses> losses;
  void fields(auto& io) { io(name, arrays, losses); }
};

// A shard's reply to a DrawRequest: its masses, a batch whose large fields are frame references, and the
// still compressed tiles of those frames.
struct DrawReply {
  uint64_t steps = 0;
  double total_mass = 0;  // of what the request draws from: steps or valid windows
  double least_mass = 0;  // the batch's weights are relative to this mass
  double largest_priority = 0;
  std::string why_empty;  // the error's text, if nothing can be drawn

  uint64_t rows = 0;
  std::array<std::optional<SentArray>, 6> arrays;  // as kBatchArrays lists them
  std::array<std::vector<SentColumn>, 3> columns;  // as kColumnGroups lists them
  // The schema of the columns that hold frame references. It is empty if no column does.
  Bytes undecoded;
  std::vector<AddressedTile> tiles;

  void fields(auto& io) {
    io(steps, total_mass, least_mass, largest_priority, why_empty, rows, arrays, columns, undecoded, tiles);
  }
  [[nodiscard]] bool is_valid() const {
    return total_mass >= 0 && std::isfinite(total_mass) && least_mass >= 0 && rows <= kMaxCallSteps;
  }
};

// Reserves room for the whole message first, so that the buffer is not copied as it grows.
Bytes encode_message(const auto& message, size_t about_bytes) {
  RecordWriter writer;
  writer.reserve(about_bytes + 16 * message.tiles.size() + 4 * kKiB);
  writer(message);
  return std::move(writer).seal();
}

}  // namespace replaydb
