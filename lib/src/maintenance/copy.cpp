#include <fcntl.h>

#include <map>

#include "base/random.h"
#include "base/waiting.h"
#include "maintenance/new_file.h"

namespace replaydb {
namespace {

// The newest values die within a few commits, so this many bytes of them are read with the list itself.
constexpr uint64_t kEagerBytes = 4 * kMiB;

struct Listing {
  Root root;
  Holdings held;
  std::vector<Stored> values;
  std::map<Key, Bytes> eager;
};

class Copier {
 public:
  Copier(const Path& source, const CopyOptions& options)
      : source_(source), data_(source / kDataFile, O_RDONLY), options_(options) {}

  [[nodiscard]] Listing list() const {
    return read_snapshot(data_, [&](const Snapshot& snapshot) {
      Listing listing{snapshot.root()};
      if (options_.checkpoint) keep_only_checkpoint(snapshot, listing.root);
      const Holdings& held = listing.held = all_holdings(snapshot, listing.root);
      for (const Kind kind : kValueKinds) {
        snapshot.scan(kind, held[kind], [&](const Stored& value) {
          listing.values.push_back({value.key, value.offset, value.size, {}});
          return true;
        });
      }
      std::ranges::sort(listing.values, {},
                        [](const Stored& value) { return std::pair(value.key.serial, value.key.part); });
      uint64_t bytes = 0;
      for (auto value = listing.values.rbegin(); value != listing.values.rend(); ++value) {
        if (has_.contains(value->key)) continue;
        if ((bytes += value->size) > kEagerBytes) break;
        listing.eager[value->key] = snapshot.read(*value);
      }
      return listing;
    });
  }

  // A serial names the same bytes in both stores, unless they have been written apart.
  void note_existing(const File& target, const Path& destination) {
    const Snapshot theirs(target);
    theirs.check_trees();
    if (theirs.root().store_id != list().root.store_id || !theirs.root().untouched_copy) refuse(destination);
    for (const Kind kind : kValueKinds) {
      theirs.scan(kind, SerialSet::everything(), [&](const Stored& value) {
        if (const auto mine = locate(value.key); mine && value.key.part == 0) {
          const auto checksum = [](const File& file, const Stored& record) {
            return file.read(record.offset + record.size - 8, 8);
          };
          const bool same = mine->size == value.size &&
                            (value.size < 8 || checksum(data_, *mine) == checksum(target, value));
          if (!same && differs_for_good(*mine, theirs.read(value))) refuse(destination);
        }
        has_[value.key] = false;
        return true;
      });
    }
  }

  // Goes over the source until one of its roots is whole in the copy.
  CopyResult fill(Edit& edit) {
    CopyResult result;
    for (;;) {
      Listing listing = list();
      edit.root = listing.root;
      uint64_t total = 0;
      uint64_t done = 0;
      for (const Stored& value : listing.values) total += value.size;
      bool whole = true;
      result.bytes_reused = 0;
      for (const Stored& value : listing.values) {
        check_interrupt();
        if (options_.progress) options_.progress(done += value.size, total);
        if (const auto known = has_.find(value.key); known != has_.end()) {
          result.bytes_reused += known->second ? 0 : value.size;
          continue;
        }
        const auto bytes =
            listing.eager.contains(value.key) ? std::move(listing.eager[value.key]) : read(value.key);
        whole &= bytes.has_value();
        if (!bytes) continue;
        edit.put(value.key, *bytes);
        edit.spill();
        has_[value.key] = true;
        result.bytes_copied += value.size;
      }
      if (!whole) continue;
      edit.spill(0);
      exclude_strays(listing, edit);
      edit.root.lanes.clear();
      edit.root.untouched_copy = true;
      result.steps = edit.root.live.tail - edit.root.live.head;
      return result;
    }
  }

 private:
  [[noreturn]] void refuse(const Path& destination) const {
    fail<ExistsError>("{} is not an untouched copy of {}; choose a new directory",
                      quote(destination.native()), quote(source_.native()));
  }

  void keep_only_checkpoint(const Snapshot& snapshot, Root& root) const {
    const auto records = snapshot.checkpoints(root);
    const auto record = std::ranges::find(records, *options_.checkpoint, &CheckpointRecord::name);
    if (record == records.end()) fail_no_checkpoint(source_, options_.checkpoint, records);
    root.live = record->version;
    root.capacity = record->capacity;
    root.checkpoints = SerialSet::between(record->serial, record->serial + 1);
    root.lineage = Random::entropy();
  }

  [[nodiscard]] std::optional<Stored> locate(Key key) const {
    return read_snapshot(data_, [&](const Snapshot& snapshot) {
      std::optional<Stored> found;
      snapshot.scan(key.kind, SerialSet::between(key.serial, key.serial + 1), [&](const Stored& value) {
        if (value.key == key) found = {key, value.offset, value.size, {}};
        return true;
      });
      return found;
    });
  }

  // Nothing if the value is gone. A large value stays in its place for as long as it exists.
  [[nodiscard]] std::optional<Bytes> read(Key key) const {
    const auto value = locate(key);
    if (!value) return {};
    if (value->size < 64 * kKiB)
      return read_snapshot(data_, [&](const Snapshot& snapshot) { return snapshot.find(key); });
    Bytes bytes = data_.read(value->offset, value->size);
    return locate(key) ? std::optional(std::move(bytes)) : std::nullopt;
  }

  [[nodiscard]] bool differs_for_good(const Stored& mine, const Bytes& theirs) const {
    const auto bytes = read(mine.key);
    return bytes && *bytes != theirs;
  }

  // The source's ranges span serials that it has deleted, and that the copy may still have. Those go with the
  // new root; the rest are garbage as usual.
  void exclude_strays(const Listing& listing, Edit& edit) const {
    std::map<Key, bool> strays = has_;
    for (const Stored& value : listing.values) strays.erase(value.key);
    const Holdings& held = listing.held;
    for (const auto& [key, copied] : strays) {
      if (held[key.kind].contains(key.serial)) edit.erase(key);
    }
  }

  Path source_;
  File data_;
  const CopyOptions& options_;
  std::map<Key, bool> has_;  // what the copy has, and whether this run put it there
};

}  // namespace

CopyResult copy(const Path& source, const Path& destination, const CopyOptions& options) {
  const Path target = absolute_directory(destination);
  const bool exists = holds_store(target);
  return with_store(source, [&](const Path& directory) {
    require(directory != target, "{} cannot be copied onto itself", quote(directory.native()));
    Copier copier(directory, options);
    const Root root = copier.list().root;
    make_directories(target);
    std::optional<SoleAccess> access;
    try {
      access.emplace(target);
    } catch (const DiskFullError&) {
      throw;
    } catch (const IoError&) {
      access.reset();  // where locks do not work, nobody can be writing
    }
    if (!exists && !holds_store(target)) {
      NewFile file(target, root);
      const CopyResult result = copier.fill(file.edit);
      file.publish();
      return result;
    }
    const File data(target / kDataFile, O_RDONLY);
    copier.note_existing(data, target);
    Pins pins;
    Edit edit(data, Snapshot(data).root(), pins);
    const CopyResult result = copier.fill(edit);
    edit.commit();
    for (Root copied = edit.root; copied.has_garbage; check_interrupt()) {
      Edit sweep(data, copied, pins);
      sweep.root.untouched_copy = true;
      sweep.commit();
      copied = sweep.root;
    }
    return result;
  });
}

}  // namespace replaydb
