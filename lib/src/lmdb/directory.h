#pragma once

#include <string_view>

#include "base/file.h"
#include "format/records.h"

// The files of a store.
namespace replaydb {

inline constexpr std::string_view kDataFile = "data.mdb";
inline constexpr std::string_view kManifestFile = "replaydb.json";
inline constexpr std::string_view kIndexFile = "replaydb.index";
inline constexpr std::string_view kLockFile = "replaydb.lock";
inline constexpr std::string_view kReserveFile = "replaydb.reserve";
inline constexpr std::string_view kNewDataFile = "replaydb.new";

Path absolute_directory(const Path& path);

// True for a store, and false for nothing, an empty directory or an unfinished creation. Anything else
// throws FormatError, or CorruptError if only the manifest is at fault.
bool holds_store(const Path& directory);
// The same errors and NotFoundError, with advice for a caller that would not create a store.
void require_store(const Path& directory);

// A data file that is a symbolic link can be read. Writing would change a file that may be another store's.
void refuse_linked_data_file(const Path& file);

// The format version that a manifest states. Throws CorruptError.
int parse_manifest(std::string_view text);
int stated_format(const Path& directory);
void write_manifest(const Path& directory);
// Before a store of format 1 gets its first byte of format 2, so that the release that wrote it refuses it by
// name from then on. The caller keeps other commits out.
void upgrade_manifest(const Path& directory);

// Removes what an interrupted creation or rebuild left, and returns the path to build the data file at.
Path begin_data_file(const Path& directory);
// Puts that file in place; the store exists from then on.
void publish_data_file(const Path& directory);

// For a first write: whoever made the store, or copied it here, may not have synced it.
void sync_names(const Path& directory);

// Deleting from LMDB needs free pages first, so a little space is set aside for a full disk.
void keep_reserve(const Path& directory) noexcept;
// Under the commit lock. Returns whether it may have made room.
bool release_reserve(const Path& directory);

// Adds the store's path and the remedy to a CorruptError's text.
[[noreturn]] void fail_damaged(const Path& directory, std::string_view what);

}  // namespace replaydb
