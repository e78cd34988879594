#pragma once

#include "lmdb/lmdb_reader.h"

// LMDB's own pages have no checksums, so these check them against each other and against the records.
// All throw CorruptError, and may run beside a writer within read_lmdb().
namespace replaydb {

// The root, once it is certain to be the last commit's and not one left by an earlier commit. It reads a few
// pages, and the free list only if the last commit took no serial.
Root newest_root(const LmdbReader& reader);

// Every page is used once or free once, and each tree page is as LMDB would have left it.
void check_pages(const LmdbReader& reader);

// No value is missing that the root or its checkpoints hold. It reads only entries and checkpoints' records.
void check_holdings(const LmdbReader& reader, const Root& root);

// All that a commit relies on to leave the other steps alone. It visits every tree page.
void check_before_writing(const LmdbReader& reader);

// Runs check_pages() only if the file lacks pages that are not free.
void check_size(const LmdbReader& reader);

// A record's checksum does not cover its key, so a damaged page number can lead to another sound record.
// This rules that out, unless a writer commits too often for it.
void check_page_numbers(const File& data);

}  // namespace replaydb
