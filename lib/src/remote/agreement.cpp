#include "remote/agreement.h"

#include <numeric>

#include "schema/infer.h"

namespace replaydb {
namespace {

Bytes layout_of(std::span<const Leaf> leaves) {
  SchemaRecord record{{}, {leaves.begin(), leaves.end()}};
  for (Leaf& leaf : record.leaves) leaf.hidden = false;
  return encode_record(record);
}

}  // namespace

std::unique_ptr<Schema> agreed_schema(const Schema& own, const Schema& other) {
  if (!other.complete()) return nullptr;
  if (!own.complete()) {
    check_declarations(other, all_declarations(own, {}));
    return std::make_unique<Schema>(other.of_rows(), other.late_leaves());
  }
  std::unique_ptr<Schema> agreed;
  for (const Leaf& leaf : other.leaves) {
    const Schema& now = agreed ? *agreed : own;
    const int64_t index = now.find(leaf.name());
    if (index < 0 ? !leaf.late : leaf.hidden || !now.leaves[index].hidden) continue;
    agreed = with_field(now, index < 0 ? leaf.field : now.leaves[index].field);
  }
  return agreed;
}

void check_same_rows(const Schema& own, const Schema& other) {
  if (layout_of(std::span(own.leaves).first(own.row_leaves)) !=
      layout_of(std::span(other.leaves).first(other.row_leaves))) {
    fail<SchemaError>("the steps were encoded for other fields than the shard has; open the store again");
  }
}

ArrivedCells::ArrivedCells(const Schema& own, const Schema& other, std::span<const SentCell> cells,
                           size_t steps)
    : starts_(steps + 1) {
  const auto check = [](bool sound) {
    if (!sound) fail<CorruptError>("a value that was sent is damaged");
  };
  check(std::ranges::is_sorted(cells, {}, &SentCell::step));
  std::map<uint32_t, int64_t> own_leaves;
  for (const SentCell& cell : cells) {
    check(cell.step < steps && cell.leaf < other.leaves.size());
    const Leaf& leaf = other.leaves[cell.leaf];
    check(leaf.framed() ? cell.bytes.size() >= leaf.planes * sizeof(FrameRef)
                        : cell.bytes.size() == leaf.bytes);
    const auto [known, is_new] = own_leaves.try_emplace(cell.leaf, -1);
    if (const int64_t index = is_new ? own.find(leaf.name()) : -1;
        index >= 0 && layout_of({&own.leaves[index], 1}) == layout_of({&leaf, 1}))
      known->second = index;
    if (known->second < 0) {
      lacking = leaf.name();
      continue;
    }
    values_.push_back({static_cast<uint32_t>(known->second), cell.bytes});
    ++starts_[cell.step + 1];
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
}

}  // namespace replaydb
