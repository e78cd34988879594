#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/record.h"
#include "schema/dtype.h"
#include "schema/reduce.h"

// A step is stored as one fixed-size row: a header, a presence bit for each optional column, and then each
// column's value or frame references. Small values lie in the row, and large ones in frames (see
// format/frame_ref.h). A late column is one that was added after the first step, so its values are stored
// apart from the rows. X and next_X stand for a column and its successor, such as obs and next_obs.
namespace replaydb {

inline constexpr size_t kRowHeaderBytes = 32;
inline constexpr size_t kFrameRefBytes = 12;
inline constexpr size_t kMaxLateFields = 64;
inline constexpr size_t kMaxUpdateBytes = 16 * kMiB;  // for one value of an update or of a late column
inline constexpr size_t kMaxPlanes = 32;  // for any column but a clip or a stack of lossy pictures
inline constexpr size_t kMaxStackedPlanes = 4096;
// For a smaller value, a reference and a second read cost more than compression saves.
inline constexpr size_t kSmallestCodedBytes = 512;

// Where a column's value is stored: in the row, or split into frames, which are stored once even if they
// recur.
enum class Layout : uint8_t {
  in_row,
  stacked,      // one or more consecutive frames
  interleaved,  // one frame per index of the last axis
  variable,     // one frame of any length
};

// A Field as it is stored. Members that format extensions define are stored by SchemaRecord.
struct FieldRecord : Field {
  // Role::data belongs to an extension, so it is stored here as Role::none.
  void fields(auto& io) {
    const Role given = role == Role::data ? Role::none : role;
    Role stored = given;
    io(name, shape, dtype, optional, stored, store_as, grayscale, resize);
    if (stored != given) role = stored;
  }
};

// The pictures that a plane holds, one after another.
struct PlaneShape {
  size_t height = 0;
  size_t width = 0;  // zero if the plane holds no pictures
  size_t channels = 1;
  bool channels_first = false;
  bool in_threes = false;  // three planes in a row may be the channels of a colour picture

  bool operator==(const PlaneShape&) const = default;
};

// Describes a column: one array of a step. A field that is a dict has a column for each array in it.
struct ColumnSpec {
  FieldRecord field;  // with shape and dtype set
  std::string agent;  // the agent that this reward or end flag belongs to; empty if shared
  Layout layout = Layout::in_row;
  uint32_t planes = 0;
  bool hidden = false;  // set for the next_X of an optional X, until a step brings it
  bool grey = false;    // set for a lossy field whose channels come in threes, but are not colours

  void fields(auto& io) { io(field, agent, layout, planes, hidden); }

  // The members below are derived by Schema, and are not stored.
  size_t index = 0;
  bool late = false;  // added after the first step, so rows have no room for it
  Shape shape{};      // as sampled; a variable axis counts 1
  DType stored_dtype = DType::uint8;
  size_t items = 0;
  size_t bytes = 0;          // of `items`, as stored
  size_t offset = 0;         // in the row: of the value, or of its frame references
  size_t presence_bit = 0;   // counted from the end of the row header
  int64_t predecessor = -1;  // for a next_X, the index of X
  PlaneShape picture{};
  size_t first_plane = 0;  // counted over all columns
  // For a next_X that is stored differently from X: the dtype in which their values are compared.
  std::optional<DType> compared_as;
  // In a read's own copy of a lossy column: by how much the height and width are divided while decoding.
  size_t shrink = 1;

  [[nodiscard]] const std::string& name() const { return field.name; }
  [[nodiscard]] DType dtype() const { return *field.dtype; }
  [[nodiscard]] bool variable() const { return layout == Layout::variable; }
  [[nodiscard]] bool reduced() const { return field.grayscale || field.resize; }
  [[nodiscard]] bool framed() const { return layout != Layout::in_row; }
  // Whether the column has frames only so that X and next_X share them. Its own frames are not compressed.
  [[nodiscard]] bool is_small_twin() const {
    return layout == Layout::stacked && bytes < kSmallestCodedBytes && !is_lossy(field);
  }
  // Whether the column's updates lie in packs. Those of any other column have one size, and fit its cells.
  [[nodiscard]] bool has_packs() const { return framed() && !is_small_twin(); }
  [[nodiscard]] size_t sampled_bytes() const { return items * dtype_size(dtype()); }
  // The column that this column's frames are charged to in statistics: X for a next_X.
  [[nodiscard]] size_t frame_owner() const { return predecessor >= 0 ? predecessor : index; }
  // In this order, frames that X and next_X share are decoded once, while they are in the CPU's cache.
  [[nodiscard]] std::pair<size_t, bool> decoding_order() const { return {frame_owner(), predecessor >= 0}; }

  [[nodiscard]] bool present_in(const std::byte* row) const {
    return !field.optional ||
           (!late &&
            (load<uint8_t>(row + kRowHeaderBytes + presence_bit / 8) >> (presence_bit % 8) & 1) != 0);
  }
};

// The stored form of a schema. Until the first step there are only declarations.
struct SchemaRecord {
  std::vector<FieldRecord> declared;
  std::vector<ColumnSpec> columns;

  void fields(auto& io) {
    io(declared, columns);
    const auto quality_of = [](ColumnSpec& column) -> auto& { return column.field.jpeg; };
    const auto video_of = [](ColumnSpec& column) -> auto& { return column.field.video; };
    const auto next_of = [](ColumnSpec& column) -> auto& { return column.field.next_of; };
    const auto is_inexact = [](ColumnSpec& column) -> auto& { return column.field.inexact; };
    std::vector<uint8_t> is_data;
    each_field([&](const Field& field) { is_data.push_back(field.role == Role::data ? 1 : 0); });
    io.extensions(
        extension(1, member_of_each(declared, &Field::jpeg), member_of_each(columns, quality_of),
                  member_of_each(columns, &ColumnSpec::grey)),
        extension(2, member_of_each(declared, &Field::next_of), member_of_each(columns, next_of)),
        extension(3, member_of_each(declared, &Field::inexact), member_of_each(columns, is_inexact)),
        extension(4, std::span(is_data)),
        extension(5, member_of_each(declared, &Field::video), member_of_each(columns, video_of)));
    each_field([&, i = size_t{0}](Field& field) mutable {
      if (is_data[i++] != 0 && field.role == Role::none) field.role = Role::data;
    });
  }

  [[nodiscard]] bool has_video() const {
    return std::ranges::any_of(declared, [](const Field& field) { return field.video.has_value(); }) ||
           std::ranges::any_of(columns,
                               [](const ColumnSpec& column) { return column.field.video.has_value(); });
  }

 private:
  void each_field(auto&& visit) {
    for (Field& field : declared) visit(field);
    for (ColumnSpec& column : columns) visit(column.field);
  }
};

// Owns the columns of a store, with their places in a row. It is immutable, so any thread may read it.
struct Schema : SchemaRecord {
  // Throws SchemaError if the columns are inconsistent or past a limit.
  explicit Schema(SchemaRecord record, std::span<const ColumnSpec> late = {});
  static std::shared_ptr<const Schema> decode(ByteSpan sealed, ByteSpan sealed_late = {});

  // A schema is stored in two records. The store has one of_rows(). Each version (the live steps, or a
  // checkpoint) has its own encode_late(), which is empty if there are no late columns.
  [[nodiscard]] SchemaRecord of_rows() const;
  [[nodiscard]] Bytes encode_late() const;
  [[nodiscard]] std::span<const ColumnSpec> late_columns() const {
    return std::span(columns).subspan(row_columns);
  }

  [[nodiscard]] bool complete() const { return !columns.empty(); }
  [[nodiscard]] int64_t find(std::string_view name) const;  // -1 if unknown
  // Returns the columns under these names that are not hidden, in the schema's order.
  [[nodiscard]] std::vector<size_t> select(const std::optional<std::vector<std::string>>& names) const;
  [[nodiscard]] std::string list_names() const;
  // Counts the members `name.0`, `name.1` and so on, each of which is a column or a dict.
  [[nodiscard]] size_t numbered_members(std::string_view name) const;
  // Whether a new episode begins when X differs from the previous step's next_X, which is `next`.
  [[nodiscard]] bool must_match(const ColumnSpec& next) const {
    return !next.field.inexact && !columns[next.predecessor].field.inexact;
  }

  size_t row_columns = 0;  // how many columns are in the row; the late columns follow them
  size_t row_bytes = 0;
  size_t planes = 0;
  uint64_t stored_step_bytes = 0;   // before deduplication and coding, variable fields aside
  uint64_t sampled_step_bytes = 0;  // likewise
  uint64_t scratch_bytes = 0;       // to convert a step
  std::vector<size_t> rewards;
  std::vector<size_t> ends;
  // `successors` and `framed` list no late columns.
  std::vector<size_t> successors;  // the next_X columns
  std::vector<size_t> framed;      // the columns that have frames, each X before its next_X

 private:
  void check_nesting(const ColumnSpec& column) const;
  void place_in_row(ColumnSpec& column);

  std::map<std::string, size_t, std::less<>> by_name_;
  std::multimap<std::string, size_t> by_plain_name_;  // only of the columns whose plain name differs
};

using SchemaRef = std::shared_ptr<const Schema>;

// Throws SchemaError if the declaration contradicts itself.
void check_declaration(const Field& field);

}  // namespace replaydb
