#pragma once

#include <cstdint>

#include "base/bytes.h"

// The bytes of an LMDB 0.9 file on 64-bit little-endian systems. Only lmdb/ and repair/ may rely on them.
namespace replaydb::lmdb {

inline constexpr uint32_t kMagic = 0xBEEFC0DE;
inline constexpr uint16_t kBranchPage = 1;
inline constexpr uint16_t kLeafPage = 2;
inline constexpr uint16_t kOverflowPage = 4;
inline constexpr uint16_t kMetaPage = 8;
// A big node's value is a page number, and the bytes are in overflow pages.
inline constexpr uint16_t kBigNode = 1;
inline constexpr uint16_t kIntegerKeys = 8;
inline constexpr uint16_t kNoSubdirectory = 0x4000;
inline constexpr uint64_t kNoPage = UINT64_MAX;
inline constexpr uint64_t kMetaPages = 2;

// In a tree page, the nodes' u16 offsets follow up to `lower`, and the nodes fill the page from `upper`.
struct PageHeader {
  uint64_t number;
  uint16_t unused;
  uint16_t flags;
  uint16_t lower;
  uint16_t upper;

  [[nodiscard]] uint64_t overflow_pages() const { return lower | uint64_t{upper} << 16; }
};

// The node's key follows this header, and in a leaf page so does its value.
struct Node {
  uint32_t size;
  uint16_t flags;
  uint16_t key_bytes;

  [[nodiscard]] uint64_t child() const { return size | uint64_t{flags} << 32; }  // in a branch
};

struct Tree {
  uint32_t page_bytes;  // in the free tree only
  uint16_t flags;
  uint16_t depth;
  uint64_t branch_pages;
  uint64_t leaf_pages;
  uint64_t overflow_pages;
  uint64_t entries;
  uint64_t root;
};

// The two meta pages take turns to hold the newest transaction.
struct Meta {
  PageHeader page;
  uint32_t magic;
  uint32_t version;
  uint64_t address;
  uint64_t map_bytes;
  Tree free;  // keyed by transaction; a value is a count, and the pages that the transaction freed
  Tree main;
  uint64_t last_page;
  uint64_t transaction;

  [[nodiscard]] uint64_t page_bytes() const { return free.page_bytes; }
};
static_assert(sizeof(PageHeader) == 16 && sizeof(Node) == 8 && sizeof(Meta) == 152);

constexpr uint64_t pages_for_value(uint64_t value_bytes, uint64_t page_bytes) {
  return round_up(sizeof(PageHeader) + value_bytes, page_bytes) / page_bytes;
}

}  // namespace replaydb::lmdb
