#include "remote/agreement.h"

#include <numeric>

#include "format/update_format.h"
#include "schema/infer.h"

namespace replaydb {
namespace {

Bytes layout_of(std::span<const ColumnSpec> columns) {
  SchemaRecord record{{}, {columns.begin(), columns.end()}};
  for (ColumnSpec& column : record.columns) column.hidden = false;
  return encode_record(record);
}

}  // namespace

std::unique_ptr<Schema> agreed_schema(const Schema& own, const Schema& other) {
  if (!other.complete()) return nullptr;
  if (!own.complete()) {
    check_declarations(other, all_declarations(own, {}));
    return std::make_unique<Schema>(other.of_rows(), other.late_columns());
  }
  std::unique_ptr<Schema> agreed;
  for (const ColumnSpec& column : other.columns) {
    const Schema& now = agreed ? *agreed : own;
    const int64_t index = now.find(column.name());
    if (index < 0 ? !column.late : column.hidden || !now.columns[index].hidden) continue;
    if (index >= 0) {
      agreed = with_field(now, now.columns[index].field);
      continue;
    }
    // The column is taken as it is, since another release may have laid it out.
    std::vector late(now.late_columns().begin(), now.late_columns().end());
    late.push_back(column);
    agreed = std::make_unique<Schema>(now.of_rows(), late);
  }
  return agreed;
}

void check_same_rows(const Schema& own, const Schema& other) {
  if (layout_of(std::span(own.columns).first(own.row_columns)) !=
      layout_of(std::span(other.columns).first(other.row_columns))) {
    fail<SchemaError>("the steps were encoded for other fields than the shard has; open the store again");
  }
}

ReceivedCells::ReceivedCells(const Schema& own, const Schema& other, std::span<const SentCell> cells,
                             size_t steps)
    : starts_(steps + 1) {
  const auto check = [](bool sound) {
    if (!sound) fail<CorruptError>("a value that was sent is damaged");
  };
  check(std::ranges::is_sorted(cells, {}, &SentCell::step));
  std::map<uint32_t, int64_t> own_columns;
  for (const SentCell& cell : cells) {
    check(cell.step < steps && cell.column < other.columns.size());
    const ColumnSpec& column = other.columns[cell.column];
    check(column.has_packs() ? cell.bytes.size() >= column.planes * sizeof(FrameRef)
                             : cell.bytes.size() == cell_bytes(column));
    const auto [known, is_new] = own_columns.try_emplace(cell.column, -1);
    if (const int64_t index = is_new ? own.find(column.name()) : -1;
        index >= 0 && layout_of({&own.columns[index], 1}) == layout_of({&column, 1}))
      known->second = index;
    if (known->second < 0) {
      removed_field = column.name();
      continue;
    }
    values_.push_back({static_cast<uint32_t>(known->second), cell.bytes});
    ++starts_[cell.step + 1];
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
}

}  // namespace replaydb
