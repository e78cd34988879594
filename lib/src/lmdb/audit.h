#pragma once

#include "lmdb/lmdb_reader.h"

// LMDB's own pages have no checksums, so these functions check the pages against each other and against the
// records. They hold no state and throw CorruptError. Any thread may call them, and within read_lmdb() they
// may run beside a writer.
namespace replaydb {

// Returns the root record, after making sure that it is the last commit's and not a leftover of an earlier
// commit. It reads a few pages, and the free list only if the last commit took no serial.
Root newest_root(const LmdbReader& reader);

// Checks that every page is either used once or free once, and that each tree page is as LMDB would have left
// it.
void check_pages(const LmdbReader& reader);

// Checks that every value exists that the root or its checkpoints hold. It reads only the segments' entries
// and the checkpoints' records.
void check_holdings(const LmdbReader& reader, const Root& root);

// Checks everything that a commit relies on to leave the stored steps intact. It visits every tree page.
void check_before_writing(const LmdbReader& reader);

// Detects a truncated file. It runs check_pages() only if the file lacks pages that are not free.
void check_size(const LmdbReader& reader);

// A record's checksum does not cover its LMDB key, so a damaged page number can lead to another valid record.
// This check rules such damage out. It proves nothing if a writer commits too often for it to finish.
void check_page_numbers(const File& data);

}  // namespace replaydb
