#include <fcntl.h>

#include <set>

#include "maintenance/new_file.h"
#include "maintenance/salvage.h"
#include "maintenance/values.h"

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
    if (!attempt("", [&] { check_metadata(data); })) {
      if (full()) attempt("beyond repair: ", [&] { salvage_metadata(data); });
      if (!salvage_) return result_;
    }
    std::optional<View> live;
    if (!attempt("", [&] { live.emplace(directory_, std::nullopt, salvaged()); })) return result_;
    Root root = live->catalog.root();
    if (full()) check_segment_bytes(data);
    check_checkpoints(data, root);
    const uint64_t steps = live->catalog.size();
    const auto [sound, damaged] = check_steps(*live, "");
    result_.steps_checked = sound + damaged;
    result_.steps_damaged = salvage_ ? steps - sound : damaged;
    if (salvage_ && steps > sound + damaged)
      note("", fmt::format("{} steps are missing", steps - sound - damaged));

    if (!options_.repair || options_.dry_run || faults_ == 0) return result_;
    if (!manifest_sound) write_manifest(directory_);
    result_.repaired = faults_ == before || attempt("repair failed: ", [&] {
                         rewrite_store(*live, root, {.skip_damaged = true, .progress = options_.progress},
                                       flawed_checkpoints_);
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

  bool attempt(const std::string& where, const std::function<void()>& check) {
    const size_t before = faults_;
    try {
      check();
    } catch (const CorruptError& error) {
      note(where, error.what());
    }
    return faults_ == before;
  }

  // The pages, and every record but the checkpoints' states, which only a full check reads.
  void check_metadata(const File& data) {
    const Locks locks(directory_, Locks::Access::inspect);
    values_ = read_long_snapshot(data, locks, [](const Snapshot& snapshot) {
      check_before_writing(snapshot);
      return list_values(snapshot, snapshot.all_holdings(snapshot.root()));
    });
    for (const Stored& value : values_) {
      check_interrupt();
      check_header(data, value);
      if (!names_segment_bytes(value.key) && (full() || value.key.kind != Kind::state))
        read_checked(data, value.key);
    }
  }

  static void check_header(const File& data, const Stored& value) {
    const auto sound = [&](const Snapshot& snapshot) {
      return snapshot.erasable(value) || !snapshot.locate(value.key);
    };
    if (value.has_own_pages && !read_snapshot(data, sound))
      fail<CorruptError>("the page header before byte {} of data.mdb is damaged", value.offset);
  }

  void salvage_metadata(const File& data) {
    salvage_ = salvage(data);
    for (const std::string& remark : salvage_->remarks) note("", remark);
    for (const uint64_t serial : salvage_->lost_checkpoints)
      result_.checkpoints_damaged.push_back(fmt::format("#{}", serial));
    const Snapshot snapshot(data, salvaged());
    values_ = list_values(snapshot, snapshot.all_holdings(snapshot.root()));
  }

  // Also those that no step needs any more, since a copy would refuse them.
  void check_segment_bytes(const File& data) {
    for (size_t done = 0; const Stored& value : values_) {
      check_interrupt();
      if (options_.progress) options_.progress(++done, 2 * values_.size());
      if (names_segment_bytes(value.key) && !attempt("", [&] { read_checked(data, value.key, salvaged()); }))
        flawed_segments_.push_back(value.key.serial);
    }
  }

  void check_checkpoints(const File& data, Root& root) {
    const auto records = read_snapshot(
        data, [](const Snapshot& snapshot) { return snapshot.checkpoints(snapshot.root()); }, salvaged());
    for (const CheckpointRecord& record : records) {
      const std::string where = fmt::format("checkpoint {}: ", quote(record.name));
      const auto holds = [&](uint64_t serial) { return record.version.segments.contains(serial); };
      try {
        if (!attempt(where, [&] { check_checkpoint(record, where); })) {
          result_.checkpoints_damaged.push_back(record.name);
          root.checkpoints.remove(record.serial);
        } else if (std::ranges::any_of(flawed_segments_, holds)) {
          flawed_checkpoints_.push_back(record);
        }
      } catch (const NotFoundError&) {
        continue;  // a live writer dropped it meanwhile
      }
    }
  }

  void check_checkpoint(const CheckpointRecord& record, const std::string& where) {
    View view(directory_, record.name, salvaged());
    const auto [sound, damaged] = check_steps(view, where);
    if (!salvage_) return;
    if (sound + damaged < view.catalog.size()) fail<CorruptError>("some of its steps are missing");
    record.state.each([&](uint64_t serial) {
      if (!salvage_->values.contains({Kind::state, serial})) fail<CorruptError>("its state is damaged");
    });
  }

  // Returns how many steps were sound and damaged. It goes by serial, since a live writer changes the table.
  std::pair<uint64_t, uint64_t> check_steps(View& view, const std::string& where) {
    std::pair<uint64_t, uint64_t> counts;
    const uint64_t tail = view.catalog.tail();
    for (uint64_t serial = 0;; check_interrupt()) {
      const auto& segments = view.catalog.segments();
      const auto next =
          std::ranges::upper_bound(segments, serial, {}, [](const auto& segment) { return segment->serial; });
      if (next == segments.end() || (*next)->first_seq >= tail) return counts;
      serial = (*next)->serial;
      const size_t before = full() ? segments.size() : 0;  // the first half went on their bytes
      if (options_.progress && where.empty())
        options_.progress(before + (next - segments.begin()) + 1, before + segments.size());
      check_segment(view, serial, where, counts);
    }
  }

  void check_segment(View& view, uint64_t serial, const std::string& where,
                     std::pair<uint64_t, uint64_t>& counts) {
    const Segment* segment = view.catalog.by_serial(serial);
    const uint64_t first = std::max(view.catalog.head(), segment->first_seq);
    const uint64_t end = segment->end_seq();
    const bool whole = first == segment->first_seq;
    if (first >= end) return;
    if (sound_salts_.contains(segment->salt)) {
      counts.first += full() ? end - first : 1;
      return;
    }
    view.cache.fit(0, view.catalog.segments());
    view.cache.fit(full() ? 16 * kMiB : 0, view.catalog.segments());
    if (full()) view.catalog.file().announce(segment->file_offset, segment->used_bytes());
    const size_t before = faults_;
    // Returns false for damage; `segment` becomes null if a writer has removed it instead.
    const auto check = [&](uint64_t seq, const std::function<void()>& read) {
      try {
        read();
      } catch (const CorruptError& error) {
        view.catalog.refresh();
        segment = seq >= view.catalog.head() ? view.catalog.by_serial(serial) : nullptr;
        if (segment != nullptr) note(where, error.what());
        return segment == nullptr;
      }
      return true;
    };
    for (uint64_t seq = full() ? first : end - 1; seq < end && segment != nullptr; ++seq) {
      const bool sound =
          check(seq, [&] { view.read_step({segment, static_cast<uint32_t>(seq - segment->first_seq)}); });
      ++(sound ? counts.first : counts.second);
    }
    for (const Directory directory : {Directory::heads, Directory::ids, Directory::ends}) {
      if (full() && segment != nullptr)
        check(end - 1, [&] { view.rows.each_entry(*segment, directory, [](const DirectoryEntry&) {}); });
    }
    if (whole && segment != nullptr && faults_ == before) sound_salts_.insert(segment->salt);
  }

  Path directory_;
  const VerifyOptions& options_;
  VerifyResult result_;
  size_t faults_ = 0;
  std::optional<Salvage> salvage_;
  std::vector<Stored> values_;
  std::vector<uint64_t> flawed_segments_;
  std::vector<CheckpointRecord> flawed_checkpoints_;  // their steps are sound, but share such a segment
  std::set<uint64_t> sound_salts_;
};

}  // namespace

VerifyResult verify(const Path& path, const VerifyOptions& options) {
  return Verifier(absolute_directory(path), options).run();
}

}  // namespace replaydb
