#pragma once

#include "codec/tile_set.h"
#include "sampling/source.h"

// What goes between the shards of a store and its handles in other processes. Each message is a record, so it
// has a checksum, and what is decoded from it borrows its bytes. They are no part of the file format: both
// ends must be of one version.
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
  uint32_t step = 0;  // in the message; cells are in its order
  uint32_t column = 0;
  Bytes bytes;
  void fields(auto& io) { io(step, column, bytes); }
};

// Consecutive steps of one writer, as a store would keep them. It has all tiles that they need, also those
// that an earlier append request had, so a shard that has lost its memory can take it.
struct AppendRequest {
  SentSchema schema;
  uint64_t position = 0;  // how many steps the writer sent to this shard before
  // An item for each step.
  std::vector<uint32_t> streams;
  std::vector<uint8_t> begins_episode;
  std::vector<double> priorities;  // NaN for none; it ends with the last step that has one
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

// A shard's part of a draw. With no rows, it asks only for the masses.
struct DrawRequest {
  struct NamedSteps : FieldOffsets {
    void fields(auto& io) { io(name, steps); }
  };

  Request request;  // but for its offsets
  std::vector<NamedSteps> offsets;
  bool is_only_shard = false;  // then nobody needs the mass of its windows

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
    void fields(auto& io) { io(shape_as_added, jpeg); }
  };

  std::string name;
  std::array<std::optional<SentArray>, 3> arrays;  // as kColumnArrays lists them
  std::optional<SentLosses> losses;
  void fields(auto& io) { io(name, arrays, losses); }
};

// The fetched plan of an Order: a batch whose large fields are frame references, and the tiles behind those.
struct DrawReply {
  uint64_t steps = 0;
  double total_mass = 0;  // of what the order draws from: steps or valid windows
  double least_mass = 0;  // that the weights are relative to
  double largest_priority = 0;
  std::string why_empty;  // if nothing can be drawn

  uint64_t rows = 0;
  std::array<std::optional<SentArray>, 6> arrays;  // as kBatchArrays lists them
  std::array<std::vector<SentColumn>, 3> columns;  // as kColumnGroups does
  Bytes undecoded;                                 // a schema of the columns that have references, if any do
  std::vector<AddressedTile> tiles;

  void fields(auto& io) {
    io(steps, total_mass, least_mass, largest_priority, why_empty, rows, arrays, columns, undecoded, tiles);
  }
  [[nodiscard]] bool is_valid() const {
    return total_mass >= 0 && std::isfinite(total_mass) && least_mass >= 0 && rows <= kMaxCallSteps;
  }
};

// With room for its tiles, so that the bytes are not moved as they grow.
Bytes encode_message(const auto& message, size_t about_bytes) {
  RecordWriter writer;
  writer.reserve(about_bytes + 16 * message.tiles.size() + 4 * kKiB);
  writer(message);
  return std::move(writer).seal();
}

}  // namespace replaydb
