// verify(), which checks a store's pages, records and steps. With `repair`, it then writes what is sound to a
// new data file.

#include <fcntl.h>

#include <set>

#include "maintenance/new_file.h"
#include "maintenance/values.h"
#include "repair/salvage.h"

namespace replaydb {
namespace {

class Verifier {
 public:
  Verifier(Path directory, const VerifyOptions& options)
      : directory_(std::move(directory)), options_(options) {}

  VerifyResult run() {
    const bool manifest_sound = attempt("", [&] { require_store(directory_); });
    if (!path_exists(directory_ / kDataFile)) return result_;
    std::optional<SoleAccess> access;
    if (options_.repair && !options_.dry_run) access.emplace(directory_);
    const size_t before = faults_;
    const File data(directory_ / kDataFile, O_RDONLY);
    if (!attempt("", [&] { check_records(data); })) {
      if (full()) attempt("beyond repair: ", [&] { salvage_records(data); });
      if (!salvage_) return result_;
    }
    std::optional<Scanner> live;
    std::optional<std::vector<RenewedCheckpoint>> renewed;
    attempt("", [&] {
      live.emplace(directory_, std::nullopt, salvaged());
      if (full()) check_segment_bytes(data);
      renewed = check_checkpoints(*live);
    });
    if (!renewed) return result_;
    Root root = live->snapshot().root();
    if (!renewed->empty() || !result_.checkpoints_damaged.empty()) root.checkpoints = {};
    const uint64_t steps = live->snapshot().size();
    const auto [sound, damaged] = check_steps(*live, "");
    result_.steps_checked = sound + damaged;
    result_.steps_damaged = salvage_ ? steps - sound : damaged;
    if (salvage_ && steps > sound + damaged)
      note("", fmt::format("{} steps are missing", steps - sound - damaged));

    if (!options_.repair || options_.dry_run || faults_ == 0) return result_;
    if (!manifest_sound) write_manifest(directory_);
    result_.repaired =
        faults_ == before || attempt("repair failed: ", [&] {
          rewrite_store(*live, root, {.skip_damaged = true, .progress = options_.progress}, *renewed);
        });
    return result_;
  }

 private:
  [[nodiscard]] bool full() const { return options_.full || options_.repair; }
  [[nodiscard]] const ValueTable* salvaged() const { return salvage_ ? &salvage_->values : nullptr; }

  void note(const std::string& where, const std::string& what) {
    ++faults_;
    const std::string text = where + what;
    if (result_.problems.size() < 100 && std::ranges::count(result_.problems, text) == 0)
      result_.problems.push_back(text);
  }

  // Runs `check`, and notes any damage that it throws. Returns whether no fault was noted meanwhile.
  bool attempt(const std::string& where, const std::function<void()>& check) {
    const size_t before = faults_;
    try {
      check();
    } catch (const CorruptError& error) {
      note(where, error.what());
    }
    return faults_ == before;
  }

  // Checks LMDB's pages and every record. Only a full check reads the checkpoints' states.
  void check_records(const File& data) {
    const Locks locks(directory_, Locks::Access::inspect);
    values_ = read_lmdb_at_length(data, locks, [](const LmdbReader& reader) {
      check_before_writing(reader);
      return list_values(reader, reader.all_holdings(reader.root()));
    });
    for (const LmdbValue& value : values_) {
      check_interrupt();
      check_header(data, value);
      if (!names_value_bytes(value.key) && (full() || value.key.kind != Kind::state))
        read_checked(data, value.key);
    }
  }

  static void check_header(const File& data, const LmdbValue& value) {
    const auto sound = [&](const LmdbReader& reader) {
      return reader.erasable(value) || !reader.locate(value.key);
    };
    if (value.has_own_pages && !read_lmdb(data, sound))
      fail<CorruptError>("the page header before byte {} of data.mdb is damaged", value.offset);
  }

  void salvage_records(const File& data) {
    salvage_ = salvage(data);
    for (const std::string& remark : salvage_->remarks) note("", remark);
    for (const uint64_t serial : salvage_->lost_checkpoints)
      result_.checkpoints_damaged.push_back(fmt::format("#{}", serial));
    const LmdbReader reader(data, salvaged());
    values_ = list_values(reader, reader.all_holdings(reader.root()));
  }

  // Checks all the bytes of the segments, overlays and packs. Bytes that no step needs any more count too,
  // since copy() would refuse damage in them.
  void check_segment_bytes(const File& data) {
    for (size_t done = 0; const LmdbValue& value : values_) {
      check_interrupt();
      if (options_.progress) options_.progress(++done, 2 * values_.size());
      if (names_value_bytes(value.key) && !attempt("", [&] { read_checked(data, value.key, salvaged()); }))
        flawed_.push_back(value.key);
    }
  }

  // Returns the checkpoints that a repair stores in place of all the existing checkpoints. The list is empty
  // if no checkpoint has to change, or if none can be kept.
  std::vector<RenewedCheckpoint> check_checkpoints(Scanner& live) {
    const auto records = live.snapshot().data().read_lmdb(
        [](const LmdbReader& reader) { return reader.checkpoints(reader.root()); });
    std::vector<RenewedCheckpoint> kept;
    std::vector<CheckpointRecord> damaged;
    bool changed = salvage_.has_value();
    for (const CheckpointRecord& record : records) {
      const SerialsByKind held = record.holdings();
      const bool flawed =
          std::ranges::any_of(flawed_, [&](RecordKey key) { return held[key.kind].contains(key.serial); });
      changed |= flawed;
      try {
        if (is_whole(record)) {
          kept.push_back({record, flawed ? std::optional(record.name) : std::nullopt});
        } else {
          result_.checkpoints_damaged.push_back(record.name);
          damaged.push_back(record);
        }
      } catch (const NotFoundError&) {
        continue;  // a live writer dropped it meanwhile
      }
    }
    for (auto record = damaged.rbegin(); options_.repair && record != damaged.rend(); ++record) {
      if (!has_steps_of_its_own(*record, live, kept)) continue;
      // The remnant goes first, so that restore() without a name takes an undamaged checkpoint.
      kept.insert(kept.begin(), {remnant_of(*record, records), record->name});
    }
    if (!changed && damaged.empty()) kept.clear();
    return kept;
  }

  [[nodiscard]] bool has_its_state(const CheckpointRecord& record) const {
    bool whole = true;
    record.state.each(
        [&](uint64_t serial) { whole &= !salvage_ || salvage_->values.contains({Kind::state, serial}); });
    return whole;
  }

  bool is_whole(const CheckpointRecord& record) {
    const std::string where = fmt::format("checkpoint {}: ", quote(record.name));
    Scanner scanner(directory_, record.name, salvaged(), record.serial);
    const auto [sound, damaged] = check_steps(scanner, where);
    const bool lost_changes =
        salvage_ && std::ranges::count(salvage_->altered_checkpoints, record.serial) > 0;
    const bool missing = salvage_ && sound + damaged < scanner.snapshot().size();
    if (missing) note(where, "some of its steps are missing");
    if (!has_its_state(record)) note(where, "its state is damaged");
    return damaged == 0 && !missing && !lost_changes && has_its_state(record);
  }

  // Whether the checkpoint has a sound step that neither the live store nor a checkpoint that stays is known
  // to have.
  bool has_steps_of_its_own(const CheckpointRecord& record, Scanner& live,
                            const std::vector<RenewedCheckpoint>& kept) {
    Scanner scanner(directory_, record.name, salvaged(), record.serial);
    bool found = false;
    scanner.each_row({}, [&](const RowRef& place) {
      const auto holds = [&](const RenewedCheckpoint& other) {
        const Version& version = other.record.version;
        return place.seq() >= version.begin_seq && version.segments.contains(place.segment->serial);
      };
      if (found || std::ranges::any_of(kept, holds)) return;
      const auto id = unless_damaged([&] { return static_cast<uint64_t>(scanner.rows().header(place).id); });
      const auto is_live = [&] {
        const RowRef twin = live.rows().find_live(*id);
        return twin && live.check_step(twin).id == *id;
      };
      found =
          id && unless_damaged(is_live) != true && unless_damaged([&] { return scanner.check_step(place); });
    });
    return found;
  }

  // Returns the record for what is left of a damaged checkpoint. The remnant gets another name, so that it
  // cannot be mistaken for the whole checkpoint.
  CheckpointRecord remnant_of(CheckpointRecord record, const std::vector<CheckpointRecord>& all) {
    const std::string name = record.name;
    const std::string stem = name.size() + 32 <= kMaxNameBytes ? name : std::to_string(record.serial);
    record.name = stem + ".damaged";
    if (std::ranges::count(all, record.name, &CheckpointRecord::name) > 0)
      record.name += fmt::format("-{}", record.serial);
    record.named = true;
    if (!has_its_state(record)) {
      record.state = {};
      record.state_bytes.reset();
    }
    note("", fmt::format("checkpoint {}: a repair keeps what is sound of it as {}", quote(name),
                         quote(record.name)));
    return record;
  }

  // Returns how many steps were sound and damaged. It walks the segments by serial, since a live writer
  // changes the table.
  std::pair<uint64_t, uint64_t> check_steps(Scanner& scanner, const std::string& where) {
    std::pair<uint64_t, uint64_t> counts;
    const uint64_t end_seq = scanner.snapshot().end_seq();
    const uint64_t segments = scanner.snapshot().table().segments();
    // In a full check, the first half of the progress went to check_segment_bytes().
    const uint64_t before = full() ? segments : 0;
    std::deque<SegmentRef> ahead;
    for (uint64_t serial = 0, done = 0;; check_interrupt()) {
      try {
        if (ahead.empty()) ahead = rest_of_block(scanner.snapshot().table(), serial);
        if (ahead.empty() || ahead.front()->first_seq >= end_seq) return counts;
        if (options_.progress && where.empty())
          options_.progress(before + std::min(++done, segments), before + segments);
        const SegmentRef segment = ahead.front();
        ahead.pop_front();
        serial = segment->serial + 1;
        const uint64_t transaction = scanner.snapshot().committed().transaction;
        check_segment(scanner, segment, where, counts);
        if (scanner.snapshot().committed().transaction != transaction) ahead.clear();
      } catch (const StaleSnapshot&) {
        scanner.refresh();
        ahead.clear();
      }
    }
  }

  static std::deque<SegmentRef> rest_of_block(const SegmentTable& table, uint64_t serial) {
    const auto blocks = table.blocks_from(serial);
    if (blocks.empty()) return {};
    const auto list = table.open(*blocks[0]);
    const auto is_before = [&](const SegmentRef& segment) { return segment->serial < serial; };
    return {std::ranges::partition_point(list->segments(), is_before), list->segments().end()};
  }

  void check_segment(Scanner& scanner, SegmentRef segment, const std::string& where,
                     std::pair<uint64_t, uint64_t>& counts) {
    const uint64_t first = std::max(scanner.snapshot().begin_seq(), segment->first_seq);
    // A gap has no rows, even if a repair has lost the record that says the gap's steps were dropped.
    const uint64_t end = segment->end_of_rows();
    // Without updates or drops, every version reads a segment's steps alike, so one check of it serves all.
    const bool is_plain = scanner.snapshot().version().changes.bytes() == 0;
    const bool whole = first == segment->first_seq && is_plain;
    if (first >= end) return;
    if (is_plain && sound_salts_.contains(segment->salt)) {
      counts.first += full() ? end - first : 1;
      return;
    }
    if (full()) scanner.prepare(*segment, Section::heap);
    const size_t before = faults_;
    // Returns false for damage. If the read failed because a writer has removed the segment, `segment`
    // becomes null instead.
    const auto check = [&](uint64_t seq, const std::function<void()>& read) {
      try {
        read();
      } catch (const CorruptError& error) {
        scanner.refresh();
        segment = seq >= scanner.snapshot().begin_seq()
                      ? scanner.snapshot().table().by_serial(segment->serial)
                      : nullptr;
        if (segment != nullptr) note(where, error.what());
        return segment == nullptr;
      }
      return true;
    };
    for (uint64_t seq = full() ? first : first_kept(scanner.snapshot().dropped(), first, end, 1);
         seq < end && segment != nullptr; ++seq) {
      if (scanner.snapshot().dropped().contains(seq)) continue;
      const bool sound =
          check(seq, [&] { scanner.check_step({segment, static_cast<uint32_t>(seq - segment->first_seq)}); });
      ++(sound ? counts.first : counts.second);
    }
    for (const Directory directory : {Directory::continuations, Directory::ids, Directory::ends}) {
      if (full() && segment != nullptr)
        check(end - 1, [&] { scanner.rows().each_entry(*segment, directory, [](const DirectoryEntry&) {}); });
    }
    if (whole && segment != nullptr && faults_ == before) sound_salts_.insert(segment->salt);
  }

  Path directory_;
  const VerifyOptions& options_;
  VerifyResult result_;
  size_t faults_ = 0;
  std::optional<Salvage> salvage_;
  std::vector<LmdbValue> values_;
  std::vector<RecordKey> flawed_;   // the values that check_segment_bytes() found damaged
  std::set<uint64_t> sound_salts_;  // of the segments that need no second check
};

}  // namespace

VerifyResult verify(const Path& path, const VerifyOptions& options) {
  const Path directory = absolute_directory(path);
  try {
    return Verifier(directory, options).run();
  } catch (const StaleSnapshot&) {
    fail_changed_while_reading(directory);
  }
}

}  // namespace replaydb
