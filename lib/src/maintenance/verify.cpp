#include <fcntl.h>

#include <set>

#include "maintenance/new_file.h"
#include "store/engine.h"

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
    std::vector<std::string> damage;
    std::optional<View> live;
    if (!attempt("", [&] { live.emplace(directory_, std::nullopt, &damage); })) return result_;
    for (const std::string& what : damage) note("", what);
    const File& data = live->catalog.file();
    attempt("", [&] {
      read_snapshot(data, [](const Snapshot& snapshot) { return snapshot.check_trees(), true; });
    });
    Root root = live->catalog.root();
    check_checkpoints(data, root);
    std::erase_if(root.live.tails,
                  [&](const TailsRef& ref) { return !attempt("", [&] { check_tails(data, ref); }); });
    const bool masses_sound = attempt("", [&] { check_masses(*live); });
    const uint64_t steps = live->catalog.size();
    const auto [sound, damaged] = check_steps(*live, "");
    result_.steps_checked = sound + damaged;
    result_.steps_damaged = damage.empty() || !full() ? damaged : steps - sound;

    if (!options_.repair || options_.dry_run || faults_ == 0) return result_;
    if (!manifest_sound) write_manifest(directory_);
    (void)masses_sound;
    result_.repaired = faults_ == before || attempt("repair failed: ", [&] {
                         rewrite_store(*live, root, {.skip_damaged = true, .progress = options_.progress});
                       });
    return result_;
  }

 private:
  [[nodiscard]] bool full() const { return options_.full || options_.repair; }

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

  static void check_tails(const File& data, const TailsRef& ref) {
    read_snapshot(data, [&](const Snapshot& snapshot) {
      if (!tails_should_exist(snapshot, ref.serial)) return std::vector<StreamTail>();
      return snapshot.get<std::vector<StreamTail>>({Kind::tails, ref.serial}, "the record of open episodes");
    });
  }

  // A live writer replaces its tails with every commit.
  static bool tails_should_exist(const Snapshot& snapshot, uint64_t tails) {
    return snapshot.find({Kind::tails, tails}) || snapshot.root().holdings()[Kind::tails].contains(tails);
  }

  static void check_masses(View& view) {
    while (view.catalog.root().priorities) {
      try {
        view.priorities.tree();
        return;
      } catch (const Outrun&) {
        view.catalog.refresh();
      }
    }
  }

  void check_checkpoints(const File& data, Root& root) {
    SerialSet damaged;
    for (const SerialSet::Range& range : root.checkpoints.ranges) {
      for (uint64_t serial = range.begin; serial < range.end; ++serial) {
        std::string name = fmt::format("#{}", serial);
        const auto where = [&] { return fmt::format("checkpoint {}: ", quote(name)); };
        std::optional<CheckpointRecord> record;
        try {
          bool sound = attempt(where(), [&] {
            record = read_snapshot(data, [&](const Snapshot& snapshot) -> std::optional<CheckpointRecord> {
              if (!snapshot.root().checkpoints.contains(serial)) return {};
              return snapshot.get<CheckpointRecord>({Kind::checkpoint, serial}, "its record");
            });
          });
          if (record) name = record->name;
          if (record) sound = attempt(where(), [&] { check_checkpoint(*record, where()); });
          if (sound) continue;
        } catch (const NotFoundError&) {
          continue;  // a live writer dropped it meanwhile
        }
        result_.checkpoints_damaged.push_back(name);
        damaged.add(serial);
      }
    }
    root.checkpoints = root.checkpoints.without(damaged);
  }

  void check_checkpoint(const CheckpointRecord& record, const std::string& where) {
    View view(directory_, record.name);
    for (const TailsRef& ref : record.version.tails) check_tails(view.catalog.file(), ref);
    if (full()) {
      read_state(directory_, describe(record), [](ByteSpan) {});
      check_masses(view);
    }
    check_steps(view, where);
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
      if (options_.progress && where.empty()) options_.progress(next - segments.begin() + 1, segments.size());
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
  std::set<uint64_t> sound_salts_;
};

}  // namespace

VerifyResult verify(const Path& path, const VerifyOptions& options) {
  return Verifier(absolute_directory(path), options).run();
}

}  // namespace replaydb
