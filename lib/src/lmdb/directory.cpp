#include "lmdb/directory.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "lmdb/transaction.h"

namespace replaydb {
namespace {

constexpr std::string_view kNewManifestFile = "replaydb.json.new";

bool is_own_file(const std::string& name) {
  const std::array own = {kDataFile,    kManifestFile, kIndexFile,      kLockFile,
                          kReserveFile, kNewDataFile,  kNewManifestFile};
  return std::ranges::count(own, name) > 0;
}

}  // namespace

void fail_damaged(const Path& directory, std::string_view what) {
  fail<CorruptError>("store {}: {}; see `replaydb verify --repair`", quote(directory.native()), what);
}

int stated_format(const Path& directory) {
  const Path path = directory / kManifestFile;
  if (!path_exists(path)) fail_damaged(directory, fmt::format("{} is missing", kManifestFile));
  const File file(path, O_RDONLY);
  int format = 0;
  try {
    const Bytes text = file.read(0, std::min(file.size(), 64 * kKiB));
    format = parse_manifest({reinterpret_cast<const char*>(text.data()), text.size()});
  } catch (const CorruptError& error) {
    fail_damaged(directory, error.what());
  }
  if (format > kFormatVersion) {
    fail<FormatError>("{} has format version {}, and this replaydb reads up to {}; upgrade replaydb",
                      quote(directory.native()), format, kFormatVersion);
  }
  return format;
}

Path absolute_directory(const Path& path) {
  require(!path.empty(), "the path is empty");
  std::error_code error;
  Path full = std::filesystem::absolute(path, error);
  if (!error) full = std::filesystem::weakly_canonical(full, error);
  if (error) fail_system(error.value(), "resolve", path);
  return full.has_filename() ? full : full.parent_path();
}

namespace {

// `refuse` gets the reason why the path holds something else, and throws.
bool holds_store_or(const Path& directory, const std::function<void(const std::string&)>& refuse) {
  Path existing = directory;
  while (!path_exists(existing)) existing = existing.parent_path();
  std::error_code error;
  if (!std::filesystem::is_directory(existing, error))
    refuse(fmt::format("{} is not a directory", existing == directory ? "it" : quote(existing.native())));
  if (existing != directory) return false;
  // In this order, a concurrent creation is seen either as unfinished or as whole.
  const bool has_manifest = path_exists(directory / kManifestFile);
  const bool unfinished = path_exists(directory / kNewDataFile);
  if (path_exists(directory / kDataFile)) {
    if (!path_exists(directory / kManifestFile) && !path_exists(directory / kLockFile))
      refuse(fmt::format("it holds an LMDB file but no {}", kManifestFile));
    stated_format(directory);
    return true;
  }
  if (has_manifest && !unfinished && path_exists(directory / kManifestFile)) {
    stated_format(directory);
    fail<CorruptError>("store {}: {} is missing; bring it back from a copy", quote(directory.native()),
                       kDataFile);
  }
  for (const auto& entry : std::filesystem::directory_iterator(directory, error)) {
    const std::string name = entry.path().filename();
    if (!is_own_file(name) && name != "lost+found") refuse("it holds " + quote(name));
  }
  if (error) fail_system(error.value(), "list", directory);
  return false;
}

// Suggests a store near `path`, since people often give a file of a store, or the folder of their runs.
std::string advise_on_path(const Path& path) {
  constexpr size_t kMaxEntries = 1000;
  std::error_code error;
  const auto has_manifest = [&](const Path& folder) {
    return std::filesystem::exists(folder / kManifestFile, error);
  };
  std::optional<Path> nearby;
  if (has_manifest(path.parent_path())) nearby = path.parent_path();
  std::filesystem::directory_iterator entry(path, error);
  for (size_t i = 0; i < kMaxEntries && entry != end(entry); ++i, entry.increment(error)) {
    if ((!nearby || entry->path() < *nearby) && has_manifest(entry->path())) nearby = entry->path();
  }
  return nearby ? fmt::format("did you mean {}?", quote(nearby->native()))
                : fmt::format("give the directory that holds {}", kManifestFile);
}

}  // namespace

bool holds_store(const Path& directory) {
  return holds_store_or(directory, [&](const std::string& reason) {
    fail<FormatError>("{} is not a replaydb store: {}; choose a new or empty directory",
                      quote(directory.native()), reason);
  });
}

void require_store(const Path& directory) {
  const auto refuse = [&](const std::string& reason) {
    fail<FormatError>("{} is not a replaydb store: {}; {}", quote(directory.native()), reason,
                      advise_on_path(directory));
  };
  if (!holds_store_or(directory, refuse))
    fail<NotFoundError>("there is no store at {}; {}", quote(directory.native()), advise_on_path(directory));
}

void refuse_linked_data_file(const Path& file) {
  if (!is_link(file)) return;
  fail<ReadOnlyError>(
      "cannot write {}: it is a symbolic link; link the store's directory instead, or let `replaydb compact` "
      "replace the link by a copy",
      quote(file.native()));
}

int parse_manifest(std::string_view text) {
  // Only the top level matters, and dropping the rest bounds the parser's depth.
  const auto shallow = [](int depth, nlohmann::json::parse_event_t, nlohmann::json&) { return depth <= 1; };
  const auto manifest = nlohmann::json::parse(text, shallow, false);
  const auto format = manifest.is_object() ? manifest.find("format") : manifest.end();
  if (format == manifest.end() || !format->is_number_unsigned() || *format < 1 || *format > INT32_MAX) {
    fail<CorruptError>("{} is damaged", kManifestFile);
  }
  return format->get<int>();
}

void write_manifest(const Path& directory) {
  const std::string text =
      nlohmann::json{{"format", kFormatVersion}, {"lmdb", lmdb_version()}}.dump(2) + "\n";
  const File file(without_link(directory / kNewManifestFile), O_WRONLY | O_CREAT | O_TRUNC);
  file.write(0, std::as_bytes(std::span(text)));
  // Users who could read the old manifest must be able to read the new one.
  std::error_code none;
  const auto old = std::filesystem::status(directory / kManifestFile, none);
  if (!none) std::filesystem::permissions(file.path(), old.permissions(), none);
  file.sync();
  rename_durably(file.path(), directory / kManifestFile);
}

void upgrade_manifest(const Path& directory) {
  // The process that renamed the manifest into place may have been killed before it synced the directory.
  if (stated_format(directory) == kFormatVersion) return sync_directory(directory);
  try {
    write_manifest(directory);
  } catch (const DiskFullError&) {
    if (!release_reserve(directory)) throw;
    write_manifest(directory);
  }
}

Path begin_data_file(const Path& directory) {
  Path path = without_link(directory / kNewDataFile);
  // The file is emptied and not removed, because beside a manifest it marks a creation as unfinished.
  File(path, O_WRONLY | O_CREAT | O_TRUNC).sync();
  return path;
}

void publish_data_file(const Path& directory) {
  if (path_exists(directory / kDataFile)) {
    upgrade_manifest(directory);
  } else {
    sync_directory(directory);
    write_manifest(directory);
  }
  rename_durably(directory / kNewDataFile, directory / kDataFile);
}

void sync_directory_entries(const Path& directory) {
  for (const Path& path : {directory / kManifestFile, directory, directory.parent_path()}) {
    if (const File file = File::try_open(path, O_RDONLY)) file.sync();
  }
}

void keep_reserve(const Path& directory) noexcept {
  const File file = File::try_open(without_link(directory / kReserveFile), O_WRONLY | O_CREAT);
  if (file) platform::allocate_file(file.fd(), kMiB);
}

bool release_reserve(const Path& directory) {
  const Path path = directory / kReserveFile;
  struct stat status {};
  if (lstat(path.c_str(), &status) == 0 && ::unlink(path.c_str()) == 0 && status.st_blocks > 0) return true;
  // The reserve was released earlier, and a commit of steps may have filled that room and failed since.
  return discard_failed_commits(directory / kDataFile);
}

}  // namespace replaydb
