#include "table/table_publisher.h"

#include <unordered_map>

#include "base/scope_exit.h"
#include "base/waiting.h"
#include "shared/shared_index.h"

namespace replaydb {
namespace {

using Listed = TableFile::Listed;

constexpr double kSecondsAfterFailure = 10;

bool lacks_place(const BlockRef& block) { return block->closed() && !block->place().readable(); }

// Allocates from the space between the extents that readers may be using, in ascending order.
class FreeSpace {
 public:
  FreeSpace(const TableFile::Header& header, const std::vector<Listed>& listed) {
    if (!listed.empty()) used_.push_back(header.list);
    for (const Listed& block : listed) used_.push_back(block.extent);
    std::ranges::sort(used_, {}, &TableFile::Extent::offset);
  }

  TableFile::Extent take(uint64_t bytes) {
    for (; next_ < used_.size() && used_[next_].offset < offset_ + bytes; ++next_)
      offset_ = std::max(offset_, used_[next_].offset + used_[next_].bytes);
    return {std::exchange(offset_, offset_ + bytes), bytes};
  }

 private:
  std::vector<TableFile::Extent> used_;
  size_t next_ = 0;
  uint64_t offset_ = kTableBlocksAt;
};

std::unordered_map<uint64_t, TableFile::Extent> by_fingerprint(const std::vector<Listed>& listed) {
  std::unordered_map<uint64_t, TableFile::Extent> extents;
  for (const Listed& block : listed) extents.emplace(block.summary.fingerprint, block.extent);
  return extents;
}

void find_places(const SegmentTable& table, const std::vector<Listed>& listed, bool garbled) {
  const auto extents = by_fingerprint(listed);
  for (const BlockRef& block : table.blocks()) {
    const auto found = extents.find(block->summary().fingerprint);
    if (found == extents.end()) {
      block->set_place({});
    } else if (found->second.offset != block->place().offset) {
      block->set_place({found->second.offset, garbled});
    }
  }
}

std::vector<Version> stored_versions(const DataFile& data) {
  return data.read_lmdb([](const LmdbReader& reader) {
    const Root root = reader.root();
    std::vector<Version> versions = {root.live};
    for (CheckpointRecord& record : reader.checkpoints(root)) versions.push_back(std::move(record.version));
    return versions;
  });
}

}  // namespace

bool TablePublisher::needs_new_file(const SegmentTable& table) const {
  return std::ranges::any_of(table.blocks(), lacks_place) && file_->is_outdated();
}

bool TablePublisher::is_new_search(const TableFile::Header& header, const SegmentTable& table) {
  std::pair search(header, uint64_t{0});
  for (const BlockRef& block : table.blocks())
    search.second ^= lacks_place(block) ? block->summary().digest : 0;
  return std::exchange(searched_, search) != search;
}

void TablePublisher::publish(const SegmentTable& table, const Version& version, Listing listing) {
  const auto has_work = [&] {
    return listing == Listing::suspect || std::ranges::any_of(table.blocks(), lacks_place);
  };
  if (!has_work() || table.may_move()) return;
  const bool locked = file_->writable() && coarse_seconds() >= write_after_ && locks_.try_lock_table();
  const ScopeExit unlock([&] {
    if (locked) locks_.unlock_table();
  });
  const TableFile::Header header = file_->read_header();
  if (!is_new_search(header, table) && !locked && listing == Listing::trusted) return;
  std::vector<Listed> listed = file_->read_list(header);
  find_places(table, listed, listing == Listing::suspect);
  try {
    if (locked && has_work()) write_blocks(table, version, header, std::move(listed));
  } catch (const Error&) {
    write_after_ = coarse_seconds() + kSecondsAfterFailure;
  } catch (const StaleSnapshot&) {
    return;  // the next table is published instead
  }
}

void TablePublisher::write_blocks(const SegmentTable& table, const Version& version,
                                  const TableFile::Header& header, std::vector<Listed> listed) const {
  FreeSpace space(header, listed);
  const auto extents = by_fingerprint(listed);
  const std::vector<Version> versions = stored_versions(table.data());
  // A listed block that fits this version is either one of the table's, which are listed anew below, or
  // wrong. Any other block stays listed while a stored version can use it.
  std::erase_if(listed, [&](const Listed& block) {
    return block.summary.fits(version) ||
           std::ranges::none_of(versions, [&](const Version& stored) { return block.summary.fits(stored); });
  });
  std::vector<std::pair<const TableBlock*, uint64_t>> written;
  for (const BlockRef& block : table.blocks()) {
    if (!block->closed()) continue;
    const auto found = extents.find(block->summary().fingerprint);
    TableFile::Extent extent = found != extents.end() ? found->second : TableFile::Extent{};
    if (extent.bytes == 0 || !block->place().readable()) {
      check_interrupt();
      const Bytes bytes = TableFile::encode_block(block->summary(), *table.open(*block));
      if (extent.bytes != bytes.size()) extent = space.take(bytes.size());
      file_->write(extent.offset, bytes);
      written.emplace_back(block.get(), extent.offset);
    }
    listed.push_back({block->summary(), extent});
  }
  std::ranges::sort(listed, {}, [](const Listed& block) { return block.summary.first_serial; });
  const Bytes list = encode_record(listed);
  const TableFile::Extent extent = space.take(list.size());
  file_->write(extent.offset, list);
  uint64_t end = extent.offset + extent.bytes;
  for (const Listed& block : listed) end = std::max(end, block.extent.offset + block.extent.bytes);
  file_->switch_to(extent, list, end);
  for (const auto& [block, offset] : written) block->set_place({offset});
}

}  // namespace replaydb
