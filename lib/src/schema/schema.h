#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/record.h"
#include "schema/dtype.h"

namespace replaydb {

inline constexpr size_t kRowHeaderBytes = 32;
inline constexpr size_t kFrameRefBytes = 12;
inline constexpr size_t kMaxLateFields = 64;
inline constexpr size_t kMaxUpdateBytes = 16 * kMiB;  // of one value, also of a late field
inline constexpr size_t kMaxPlanes = 32;  // of a column that is interleaved, or is no stack of pictures
inline constexpr size_t kMaxStackedPlanes = 4096;

// How a value is split into frames, which are stored once however often they recur.
enum class Layout : uint8_t {
  in_row,
  stacked,      // consecutive frames; one is a stack too
  interleaved,  // one frame per index of the last axis
  variable,     // one frame of any length
};

// A Field as it is stored. Its later members are in the extensions of SchemaRecord.
struct FieldRecord : Field {
  // Role::data is such a later member, and is stored here as none.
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
  size_t width = 0;  // zero if it holds none
  size_t channels = 1;
  bool channels_first = false;
  bool in_threes = false;  // three planes in a row may be the channels of a colour picture

  bool operator==(const PlaneShape&) const = default;
};

// One array of a step.
struct ColumnSpec {
  FieldRecord field;  // with shape and dtype set
  std::string agent;  // whose reward or end flag it is; empty for everyone's
  Layout layout = Layout::in_row;
  uint32_t planes = 0;
  bool hidden = false;  // the `next_` twin of an optional field, until a step brings it
  bool grey = false;    // of a JPEG field: its channels come in threes, but are no colours

  void fields(auto& io) { io(field, agent, layout, planes, hidden); }

  // The rest is derived.
  size_t index = 0;
  bool late = false;  // it was added after the first step, so rows have no room for it
  Shape shape{};      // as sampled; a variable axis counts 1
  DType stored_dtype = DType::uint8;
  size_t items = 0;
  size_t bytes = 0;          // of `items`, as stored
  size_t offset = 0;         // in the row: of the value, or of its frame references
  size_t presence_bit = 0;   // counted from the end of the row header
  int64_t predecessor = -1;  // X, of a next_X
  PlaneShape picture{};
  size_t first_plane = 0;  // counted over all columns
  // Of a next_X that is not stored as X is: the dtype in which their values are compared.
  std::optional<DType> compared_as;

  [[nodiscard]] const std::string& name() const { return field.name; }
  [[nodiscard]] DType dtype() const { return *field.dtype; }
  [[nodiscard]] bool variable() const { return layout == Layout::variable; }
  [[nodiscard]] bool reduced() const { return field.grayscale || field.resize; }
  [[nodiscard]] bool framed() const { return layout != Layout::in_row; }
  [[nodiscard]] size_t sampled_bytes() const { return items * dtype_size(dtype()); }
  // The column that its frames count for: X for a next_X.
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
    const auto next_of = [](ColumnSpec& column) -> auto& { return column.field.next_of; };
    const auto is_inexact = [](ColumnSpec& column) -> auto& { return column.field.inexact; };
    std::vector<uint8_t> is_data;
    each_field([&](const Field& field) { is_data.push_back(field.role == Role::data ? 1 : 0); });
    io.extensions(
        extension(1, member_of_each(declared, &Field::jpeg), member_of_each(columns, quality_of),
                  member_of_each(columns, &ColumnSpec::grey)),
        extension(2, member_of_each(declared, &Field::next_of), member_of_each(columns, next_of)),
        extension(3, member_of_each(declared, &Field::inexact), member_of_each(columns, is_inexact)),
        extension(4, std::span(is_data)));
    each_field([&, i = size_t{0}](Field& field) mutable {
      if (is_data[i++] != 0 && field.role == Role::none) field.role = Role::data;
    });
  }

 private:
  void each_field(auto&& visit) {
    for (Field& field : declared) visit(field);
    for (ColumnSpec& column : columns) visit(column.field);
  }
};

// The fields of a store and their places in a row. Immutable.
struct Schema : SchemaRecord {
  // Throws SchemaError if the columns are inconsistent or past a limit.
  explicit Schema(SchemaRecord record, std::span<const ColumnSpec> late = {});
  static std::shared_ptr<const Schema> decode(ByteSpan sealed, ByteSpan sealed_late = {});

  // The store has the first, and each version its own of the second, which is empty without late columns.
  [[nodiscard]] SchemaRecord of_rows() const;
  [[nodiscard]] Bytes encode_late() const;
  [[nodiscard]] std::span<const ColumnSpec> late_columns() const {
    return std::span(columns).subspan(row_columns);
  }

  [[nodiscard]] bool complete() const { return !columns.empty(); }
  [[nodiscard]] int64_t find(std::string_view name) const;  // -1 if unknown
  // The visible leaves under those names, in the schema's order.
  [[nodiscard]] std::vector<size_t> select(const std::optional<std::vector<std::string>>& names) const;
  [[nodiscard]] std::string list_names() const;
  // How many of `name.0`, `name.1` and so on there are, each a column or a dict.
  [[nodiscard]] size_t numbered_members(std::string_view name) const;
  // Whether an episode is cut where X differs from that next_X of the step before.
  [[nodiscard]] bool must_match(const ColumnSpec& next) const {
    return !next.field.inexact && !columns[next.predecessor].field.inexact;
  }

  size_t row_columns = 0;  // the late ones follow them
  size_t row_bytes = 0;
  size_t planes = 0;
  uint64_t stored_step_bytes = 0;   // before deduplication and coding, variable fields aside
  uint64_t sampled_step_bytes = 0;  // likewise
  uint64_t scratch_bytes = 0;       // to convert a step
  std::vector<size_t> rewards;
  std::vector<size_t> ends;
  // These two have no late columns.
  std::vector<size_t> successors;  // the next_X leaves
  std::vector<size_t> framed;      // X before next_X

 private:
  void check_nesting(const ColumnSpec& column) const;
  void place_in_row(ColumnSpec& column);

  std::map<std::string, size_t, std::less<>> by_name_;
};

using SchemaRef = std::shared_ptr<const Schema>;

// Throws SchemaError if the declaration contradicts itself.
void check_declaration(const Field& field);

}  // namespace replaydb
