// copy(), which copies a store value by value, even while it is being written. An earlier copy at the
// destination is updated in place, with only the values that it lacks.

#include <fcntl.h>

#include <map>

#include "base/random.h"
#include "format/requirements.h"
#include "lmdb/audit.h"
#include "lmdb/plain_writer.h"
#include "maintenance/ancestry.h"
#include "maintenance/new_file.h"
#include "maintenance/values.h"

namespace replaydb {
namespace {

// A writer that cannot see the copy's lock may delete the newest values within a few commits, so this many
// bytes of them are read first. If the copy still misses a value, it lists the store again, for a limited
// number of rounds.
constexpr uint64_t kEagerBytes = 4 * kMiB;
constexpr int kMaxRounds = 100;

struct Listing {
  Root root;
  SerialsByKind held;
  std::vector<LmdbValue> values;
  uint64_t bytes = 0;
  std::string metadata;
  // The root's ancestry may end at a checkpoint, but the metadata is the store's newest, and is compared by
  // this ancestry.
  Ancestry whole_ancestry;
};

// Runs `body`, which reads the destination, so that damage there is not reported as damage of the source.
auto at_destination(const Path& destination, auto&& body) {
  try {
    return body();
  } catch (const CorruptError& error) {
    fail<ExistsError>("the earlier copy at {} is damaged ({}); choose a new directory, or delete that one",
                      quote(destination.native()), error.what());
  }
}

class Copier {
 public:
  Copier(const Path& source, const CopyOptions& options)
      : source_(source),
        data_(source / kDataFile, O_RDONLY),
        locks_(source, Locks::Access::inspect),
        options_(options) {
    list();
  }

  [[nodiscard]] const Root& root() const { return listing_.root; }

  // Returns whether the store at the destination can be updated in place, rather than replaced.
  bool note_existing(const LmdbReader& theirs, const Path& destination) {
    const auto [their_root, is_earlier] = at_destination(destination, [&] {
      check_before_writing(theirs);
      return std::pair(theirs.root(), descends_from(root().ancestry, theirs));
    });
    if (their_root.store_id != root().store_id) {
      fail<ExistsError>("{} is another store, and no copy of {}; choose a new directory",
                        quote(destination.native()), quote(source_.native()));
    }
    const bool is_earlier_copy = their_root.untouched_copy && is_earlier;
    const bool has_other_metadata =
        is_earlier_copy && !has_had_metadata_of(root(), listing_.whole_ancestry, their_root) &&
        at_destination(destination, [&] { return theirs.metadata(theirs.root().metadata_serial); }) !=
            listing_.metadata;
    if (is_earlier_copy && !has_other_metadata && note_values(theirs)) return true;
    at_copy_.clear();
    if (options_.overwrite) return false;
    if (has_other_metadata) {
      fail<OverwriteError>(
          "the metadata of {} differs from that of {}, and may be newer; choose a new directory, or pass "
          "overwrite=True to replace it",
          quote(destination.native()), quote(source_.native()));
    }
    fail<OverwriteError>(
        "{} ({} steps) {} {}{} ({} steps); choose a new directory, or pass overwrite=True to replace it",
        quote(destination.native()), their_root.live.steps(),
        their_root.untouched_copy ? "is no earlier copy of"
                                  : "has been written to, and is no untouched copy of",
        options_.checkpoint ? fmt::format("checkpoint {} of ", quote(*options_.checkpoint)) : "",
        quote(source_.native()), root().live.steps());
  }

  CopyResult fill(Edit& edit) {
    const auto put = [&](RecordKey key, ByteSpan bytes) {
      edit.put(key, bytes);
      edit.spill();
    };
    while (!copy_listed(put)) start_again();
    edit.spill(0);
    exclude_strays(edit);
    edit.root = root();
    return result_;
  }

  CopyResult write_whole(const Path& file) {
    for (;; start_again()) {
      at_copy_.clear();
      PlainWriter writer(file);
      if (!copy_listed([&](RecordKey key, ByteSpan bytes) { writer.put(key, bytes); })) continue;
      listing_.root.is_format_2 = true;
      listing_.root.transaction = PlainWriter::kLastTransaction;
      writer.put({}, encode_record(root()));
      writer.finish();
      return result_;
    }
  }

 private:
  // Lists the values to copy, and pins their serials so that writers do not delete them.
  void list() {
    locks_.pin_all_serials();
    listing_ = read_lmdb_at_length(data_, locks_, [&](const LmdbReader& reader) {
      Listing listing{newest_root(reader)};
      listing.root.ancestry = ancestry_of(reader, listing.root);
      listing.whole_ancestry = listing.root.ancestry;
      if (options_.checkpoint) keep_only_checkpoint(reader, listing.root);
      check_pages(reader);
      check_holdings(reader, listing.root);
      listing.metadata = reader.metadata(listing.root.metadata_serial);
      listing.held = reader.all_holdings(listing.root);
      listing.values = list_values(reader, listing.held);
      return listing;
    });
    Root& root = listing_.root;
    check_can_write(root.requirements, data_.path());
    locks_.pin_serials(root.next_serial);
    for (const LmdbValue& value : listing_.values) listing_.bytes += value.size;
    root.writers.clear();
    root.untouched_copy = true;
    root.branch = Random::entropy() | 1;
    root.generation_id = Random::entropy();  // a reader of an earlier copy starts afresh
    result_.steps = root.live.steps();
  }

  void start_again() {
    if (++rounds_ == kMaxRounds || result_.bytes_copied > 2 * listing_.bytes + kEagerBytes) {
      fail<BusyError>(
          "store {} is overwritten faster than it is copied, by a writer that cannot see this copy's lock; "
          "make "
          "a checkpoint there, and copy that checkpoint",
          quote(source_.native()));
    }
    list();
  }

  // Returns whether all the listed values were still there.
  bool copy_listed(const std::function<void(RecordKey, ByteSpan)>& put) {
    std::map<RecordKey, std::optional<Bytes>> eager;
    uint64_t eager_bytes = 0;
    for (auto value = listing_.values.rbegin(); value != listing_.values.rend(); ++value) {
      if (at_copy_.contains(value->key)) continue;
      if ((eager_bytes += value->size) > kEagerBytes) break;
      eager[value->key] = read_checked(data_, value->key);
    }
    uint64_t done = 0;
    bool whole = true;
    result_.bytes_reused = 0;
    for (const LmdbValue& value : listing_.values) {
      check_interrupt();
      if (options_.progress) options_.progress(done += value.size, listing_.bytes);
      if (const auto known = at_copy_.find(value.key); known != at_copy_.end()) {
        result_.bytes_reused += known->second ? 0 : value.size;
        continue;
      }
      const auto early = eager.extract(value.key);
      const auto bytes = early ? std::move(early.mapped()) : read_checked(data_, value.key);
      whole &= bytes.has_value();
      if (!bytes) continue;
      put(value.key, *bytes);
      at_copy_[value.key] = true;
      result_.bytes_copied += value.size;
    }
    return whole;
  }

  // Returns whether each serial names the same bytes in both stores. A serial may name different bytes if the
  // store was duplicated with `cp` and both duplicates were written to.
  bool note_values(const LmdbReader& theirs) {
    return std::ranges::all_of(kValueKinds, [&](Kind kind) {
      return theirs.scan(kind, SerialSet::everything(), [&](const LmdbValue& value) {
        at_copy_[value.key] = false;
        return value.key.part != 0 || !differs(theirs, value);
      });
    });
  }

  void keep_only_checkpoint(const LmdbReader& reader, Root& root) const {
    const auto records = reader.checkpoints(root);
    const auto record = std::ranges::find(records, *options_.checkpoint, &CheckpointRecord::name);
    if (record == records.end()) fail_no_checkpoint(source_, options_.checkpoint, records);
    root.live = record->version;
    root.capacity = record->capacity;
    root.checkpoints = SerialSet::only(record->serial);
    root.ancestry = ancestry_until(std::move(root.ancestry), record->serial);
  }

  // Whether the source has another record under the key of `record`. If the checksums are equal, neither
  // record is read.
  [[nodiscard]] bool differs(const LmdbReader& theirs, const LmdbValue& record) const {
    const auto checksum = [](const File& file, const LmdbValue& value) {
      return file.read(value.offset + value.size - std::min<uint64_t>(value.size, 8), 8);
    };
    const auto mine = read_lmdb(data_, [&](const LmdbReader& reader) { return reader.locate(record.key); });
    if (!mine || (mine->size == record.size && checksum(data_, *mine) == checksum(theirs.file(), record)))
      return false;
    const auto bytes = read_checked(data_, record.key);
    return bytes && *bytes != theirs.read(record);
  }

  // The source's ranges of serials span values that the source has deleted, but that the copy may still have.
  // Such strays are erased in the commit of the new root, which would otherwise hold them. Values outside the
  // ranges are collected as garbage, as usual.
  void exclude_strays(Edit& edit) const {
    std::map<RecordKey, bool> strays = at_copy_;
    for (const LmdbValue& value : listing_.values) strays.erase(value.key);
    for (const auto& [key, copied] : strays) {
      if (listing_.held[key.kind].contains(key.serial)) edit.erase(key);
    }
  }

  Path source_;
  File data_;
  Locks locks_;
  const CopyOptions& options_;
  Listing listing_;
  std::map<RecordKey, bool> at_copy_;  // the destination's values, and whether this run copied each
  int rounds_ = 0;
  CopyResult result_;
};

CopyResult update_copy(Copier& copier, const File& data) {
  GarbageCollector collector;
  Edit edit(data, LmdbReader(data).root(), collector);
  const CopyResult result = copier.fill(edit);
  edit.commit();
  for (Root copied = edit.root; copied.has_garbage; check_interrupt()) {
    Edit sweep(data, copied, collector);
    sweep.root.untouched_copy = true;
    sweep.commit();
    copied = sweep.root;
  }
  return result;
}

}  // namespace

CopyResult copy(const Path& source, const Path& destination, const CopyOptions& options) {
  const Path target = absolute_directory(destination);
  const bool exists = holds_store(target);
  return with_store(source, [&](const Path& directory) {
    require(directory != target, "{} cannot be copied onto itself", quote(directory.native()));
    Copier copier(directory, options);
    make_directories(target);
    std::optional<SoleAccess> access;
    try {
      access.emplace(target);
    } catch (const DiskFullError&) {
      throw;
    } catch (const IoError&) {
      access.reset();  // where locks do not work, nobody can be writing
    }
    if (exists || holds_store(target)) {
      const File data(target / kDataFile, O_RDONLY);
      const bool in_place =
          copier.note_existing(at_destination(target, [&] { return LmdbReader(data); }), target);
      if (in_place && data.can_be_mapped()) return update_copy(copier, data);
    }
    if (File(begin_data_file(target), O_RDONLY).can_be_mapped()) {
      NewFile file(target, copier.root());
      const CopyResult result = copier.fill(file.edit);
      file.publish();
      return result;
    }
    const UnfinishedFile plain(target);
    const CopyResult result = copier.write_whole(plain.file().path());
    plain.publish();
    return result;
  });
}

}  // namespace replaydb
