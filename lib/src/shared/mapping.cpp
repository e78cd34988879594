#include "shared/mapping.h"

#include <boost/interprocess/mapped_region.hpp>

namespace replaydb {
namespace {

namespace interprocess = boost::interprocess;

// Boost's own file_mapping would open the path again, which may name another file by now.
struct OpenFile {
  int descriptor;
  [[nodiscard]] interprocess::mapping_handle_t get_mapping_handle() const { return {descriptor, false}; }
};

size_t offset_in_page(uint64_t address) { return address % interprocess::mapped_region::get_page_size(); }

}  // namespace

std::unique_ptr<const Mapping> Mapping::try_map(const File& file, uint64_t offset, size_t size) {
  try {
    return std::unique_ptr<const Mapping>(new Mapping(std::make_unique<MappedRegion>(
        OpenFile{file.fd()}, interprocess::read_only, static_cast<interprocess::offset_t>(offset), size)));
  } catch (const interprocess::interprocess_exception&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

uint64_t Mapping::memory_bytes(uint64_t offset, size_t size) {
  return round_up(offset_in_page(offset) + size, MappedRegion::get_page_size());
}

Mapping::Mapping(std::unique_ptr<MappedRegion> region)
    : region_(std::move(region)),
      data_(static_cast<const std::byte*>(region_->get_address())),
      guard_(const_cast<std::byte*>(data_) - offset_in_page(reinterpret_cast<uintptr_t>(data_)),
             memory_bytes(reinterpret_cast<uintptr_t>(data_), region_->get_size())) {}

Mapping::~Mapping() = default;

bool Mapping::populate(size_t offset, size_t size) const {
  // One fault maps this much of what the page cache has. A fault that waits for the disk maps only its own
  // page, so a second pass touches other pages.
  constexpr size_t kFaultAroundBytes = 64 * kKiB;
  const volatile std::byte* bytes = data_ + offset;
  for (const size_t first : {size_t{0}, kFaultAroundBytes / 2}) {
    for (size_t at = first; at < size + kFaultAroundBytes - 1; at += kFaultAroundBytes)
      std::ignore = std::byte{bytes[std::min(at, size - 1)]};
  }
  return !guard_.has_faulted();
}

}  // namespace replaydb
