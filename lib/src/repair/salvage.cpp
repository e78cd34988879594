#include "repair/salvage.h"

#include "base/waiting.h"
#include "codec/tile.h"
#include "format/requirements.h"
#include "lmdb/audit.h"
#include "repair/file_scan.h"

namespace replaydb {
namespace {

// A serial that lies further than this past the root's next serial is taken for a damaged key.
constexpr uint64_t kMaxSerialsPerCommit = 65536;

// An entry, and where the bytes are that it describes.
struct FoundSegment {
  SegmentEntry entry;
  const FoundRecord* record = nullptr;
  uint64_t offset = 0;
  bool in_use = false;  // the segment's pages are neither free nor another value's
};

// A version's ranges also span deleted values, such as those that a restore took back, and free pages may
// still have them. The salvage therefore tries each standard of evidence in kChoices, until the chosen values
// match the version's digest or size. If none matches, it ends on `recent`, which does no harm.
enum class Evidence { in_last_commit, recent, any, not_passed_over };
constexpr std::array kChoices = {Evidence::in_last_commit, Evidence::recent, Evidence::any,
                                 Evidence::not_passed_over, Evidence::recent};

class Salvager {
 public:
  explicit Salvager(const File& data) : data_(data), scan_(search_file(data)) {}

  Salvage run() && {
    auto root = unless_damaged([&] { return newest_root(LmdbReader(data_)); });
    for (const FoundRecord& record : scan_.records[RecordKey{}]) {
      if (record.reach != Reach::search)
        first_recent_ = std::min(first_recent_, decode<Root>(record).next_serial);
    }
    root_ = root ? *root : infer_root();
    take_schema();
    take_metadata();
    std::vector<CheckpointRecord> checkpoints;
    SerialSet(root_.checkpoints).each([&](uint64_t serial) {
      if (const FoundRecord* found = pick({Kind::checkpoint, serial})) {
        checkpoints.push_back(decode<CheckpointRecord>(*found));
        return;
      }
      root_.checkpoints.remove(serial);
      result_.lost_checkpoints.push_back(serial);
    });
    take_version(root_.live, "");
    take_changes(root_.live, "");
    SerialSet held_state;
    for (const CheckpointRecord& record : checkpoints) held_state.add(record.state);
    for (CheckpointRecord& record : checkpoints) {
      const std::string whose = fmt::format("checkpoint {}: ", quote(record.name));
      take_version(record.version, whose);
      if (!take_changes(record.version, whose)) result_.altered_checkpoints.push_back(record.serial);
      record.state.each([&](uint64_t serial) { take_state(serial, held_state); });
      put({Kind::checkpoint, record.serial}, encode_record(record));
    }
    put({}, encode_record(root_));
    return std::move(result_);
  }

 private:
  template <class T>
  [[nodiscard]] T decode(const FoundRecord& record) const {
    return decode_record<T>(record.read(data_), "a record");
  }

  void put(RecordKey key, Bytes bytes) { result_.values[key] = {0, bytes.size(), std::move(bytes)}; }
  void take(RecordKey key, const FoundValue& value) { result_.values[key] = value; }

  // Returns the serials under which records of `kind` were found, in ascending order, each with its likeliest
  // record.
  [[nodiscard]] std::vector<std::pair<uint64_t, const FoundRecord*>> records_of(
      Kind kind, const SerialSet& serials = SerialSet::everything()) const {
    std::vector<std::pair<uint64_t, const FoundRecord*>> found;
    for (const auto& [begin, end] : serials.ranges) {
      const auto last = scan_.records.lower_bound({kind, end});
      for (auto item = scan_.records.lower_bound({kind, begin}); item != last; ++item)
        found.emplace_back(item->first.serial, item->second.data());
    }
    return found;
  }

  // Returns the record with the strongest evidence, or null if there is none or another record is as likely.
  [[nodiscard]] const FoundRecord* pick(RecordKey key) const {
    const auto known = scan_.records.find(key);
    if (known == scan_.records.end()) return nullptr;
    const std::vector<FoundRecord>& found = known->second;
    return found.size() == 1 || found[0].reach != found[1].reach ? found.data() : nullptr;
  }

  // Returns a record of the last commit whose serial differs from `serial` in one bit and is not among
  // `others`.
  [[nodiscard]] const FoundRecord* under_flipped_key(Kind kind, uint64_t serial,
                                                     const SerialSet& others) const {
    for (const auto& [other, found] : records_of(kind, SerialSet::everything().without(others))) {
      if (found->reach == Reach::last_commit && std::has_single_bit(other ^ serial)) return found;
    }
    return nullptr;
  }

  [[nodiscard]] bool meets(Evidence wanted, RecordKey key, const FoundRecord& record) const {
    if (wanted == Evidence::not_passed_over)
      return !scan_.passed_over.contains(key.kind) || !scan_.passed_over.at(key.kind).contains(key.serial);
    if (wanted == Evidence::in_last_commit) return record.reach == Reach::last_commit;
    return wanted == Evidence::any || record.reach != Reach::search || key.serial >= first_recent_;
  }

  Root infer_root() {
    std::optional<std::tuple<uint64_t, Reach, uint64_t>> best;
    Root root;
    for (const FoundRecord& record : scan_.records[RecordKey{}]) {
      auto found = decode<Root>(record);
      const std::tuple rank(found.next_serial, record.reach, found.live.end_seq - found.live.begin_seq);
      if (best && rank <= *best) continue;
      best = rank;
      root = std::move(found);
    }
    if (!best) fail<CorruptError>("no root record is left");
    add_later_values(root);
    // A lost commit may have handed out further serials and ids, which must not be used again.
    root.next_serial += kMaxSerialsPerCommit;
    root.next_id = round_up(root.next_id + 1, uint64_t{1} << kIdBlockBits);
    result_.remarks.push_back(fmt::format(
        "the last commit had to be inferred, and has {} steps; a change that came after it would be lost",
        root.live.end_seq - root.live.begin_seq));
    return root;
  }

  // If the last root is gone, the values of its commit may still be there.
  void add_later_values(Root& root) {
    const uint64_t first_new = root.next_serial;
    Version& live = root.live;
    const auto later = [&](Kind kind, const auto& visit) {
      for (const auto& [serial, found] :
           records_of(kind, SerialSet::between(first_new, first_new + kMaxSerialsPerCommit))) {
        root.next_serial = std::max(root.next_serial, serial + 1);
        visit(serial, *found);
      }
    };
    later(Kind::segment, [&](uint64_t serial, const FoundRecord& record) {
      const auto entry = decode<SegmentEntry>(record);
      if (entry.end_seq() < live.end_seq) return;
      live.segments.add(serial);
      live.added += entry.end_seq() - std::exchange(live.end_seq, entry.end_seq());
      live.streams.clear();  // the stream states name steps that now have successors
      for (const IdSpan& span : entry.ids) root.next_id = std::max(root.next_id, span.last + 1);
      for (const HeapSpan& span : entry.heap) root.next_address = std::max(root.next_address, span.end);
    });
    if (root.next_serial > first_new) {
      later(Kind::log, [&](uint64_t serial, const FoundRecord& record) {
        live.log.add(serial);
        live.log_bytes += log_cost(record.size);
      });
    }
    later(Kind::metadata, [&](uint64_t serial, const FoundRecord&) { name_metadata(root, serial); });
    later(Kind::checkpoint, [&](uint64_t serial, const FoundRecord& record) {
      const std::string name = decode<CheckpointRecord>(record).name;
      for (const auto& [older, found] : records_of(Kind::checkpoint, root.checkpoints)) {
        if (decode<CheckpointRecord>(*found).name == name) root.checkpoints.remove(older);
      }
      root.checkpoints.add(serial);
    });
  }

  void take_schema() {
    const FoundRecord* schema = pick({Kind::schema, root_.schema_serial});
    if (schema == nullptr) schema = under_flipped_key(Kind::schema, root_.schema_serial, {});
    if (schema == nullptr) fail<CorruptError>("no copy of the schema is left");
    take({Kind::schema, root_.schema_serial}, *schema);
  }

  void take_metadata() {
    const RecordKey key{Kind::metadata, root_.metadata_serial};
    if (key.serial == 0) return;
    if (const FoundRecord* found = pick(key)) return take(key, *found);
    name_metadata(root_, 0);
    result_.remarks.emplace_back("the store's metadata is lost; set it again after the repair");
  }

  enum class Rows { first, first_or_last };
  // Returns whether the segment's bytes lie at `offset`, judging by the checksums of the given rows. A
  // segment without rows is judged by its first tile.
  [[nodiscard]] bool lies_at(const SegmentEntry& entry, uint64_t offset,
                             Rows rows = Rows::first_or_last) const {
    const auto has_row = [&](size_t row) {
      const size_t at = row * entry.row_bytes;
      return has_valid_checksum(entry, at, data_.read(offset + at, entry.row_bytes));
    };
    const auto probe = [&] {
      if (entry.rows > 0 || entry.heap_bytes == 0)
        return entry.rows > 0 && (has_row(0) || (rows == Rows::first_or_last && has_row(entry.rows - 1)));
      const size_t size = Tile::size_from_header(data_.read(offset, sizeof(TileHeader)).data());
      const Tile checked(data_.read(offset, size), entry.stored_addresses().ranges[0].begin);
      return true;
    };
    return unless_damaged(probe).value_or(false);
  }

  [[nodiscard]] std::optional<uint64_t> find_bytes(const SegmentEntry& entry, Reach reach) const {
    std::optional<uint64_t> unconfirmed;
    for (auto [place, end] = scan_.places.equal_range(entry.serial); place != end; ++place) {
      if (lies_at(entry, place->second.first)) return place->second.first;
      if (place->second.second == Reach::last_commit) unconfirmed = place->second.first;
    }
    // Entries outside the last commit mostly belong to deleted segments, and a search for each would take too
    // long.
    if (reach != Reach::last_commit) return unconfirmed;
    for (const uint64_t offset : scan_.large_values) {
      check_interrupt();
      if (lies_at(entry, offset)) return offset;
    }
    return unconfirmed;
  }

  const std::optional<FoundSegment>& segment(uint64_t serial, Kind kind = Kind::segment) {
    const auto [known, is_new] = segments_.try_emplace(serial);
    for (const FoundRecord& record : scan_.records.at({kind, serial})) {
      if (!is_new || known->second) break;
      auto entry = decode<SegmentEntry>(record);
      const auto offset = find_bytes(entry, record.reach);
      if (!offset) continue;
      const bool in_use = !scan_.freed_values.contains(*offset) && lies_at(entry, *offset, Rows::first);
      known->second = {std::move(entry), &record, *offset, in_use};
    }
    return known->second;
  }

  // If two segments overlap, the later segment wins: it has absorbed the earlier one, or came after a
  // restore.
  std::vector<const FoundSegment*> choose_segments(const Version& version, Evidence wanted) {
    std::vector<const FoundSegment*> chosen;
    SerialSet addresses;
    uint64_t end_seq = version.end_seq;
    const auto records = records_of(Kind::segment, version.segments);
    for (auto record = records.rbegin(); record != records.rend(); ++record) {
      const bool likely = meets(wanted, {Kind::segment, record->first}, *record->second);
      if ((!likely && wanted == Evidence::in_last_commit) || !segment(record->first)) continue;
      const FoundSegment& found = *segment(record->first);
      if (!likely && !found.in_use) continue;
      SerialSet own;
      for (const HeapSpan& span : found.entry.heap) own.add(SerialSet::between(span.begin, span.end));
      if (found.entry.end_seq() > end_seq || !own.without(own.without(addresses)).empty()) continue;
      addresses.add(own);
      end_seq = found.entry.first_seq;
      chosen.push_back(&found);
    }
    std::ranges::reverse(chosen);
    return chosen;
  }

  void take_segments(Version& version) {
    std::vector<const FoundSegment*> chosen;
    uint64_t digest = 0;
    for (const Evidence wanted : kChoices) {
      chosen = choose_segments(version, wanted);
      digest = 0;
      for (const FoundSegment* found : chosen) digest ^= found->entry.salt;
      if (digest == version.digest) break;
    }
    version.digest = digest;
    std::vector<uint64_t> serials;
    for (const FoundSegment* found : chosen) {
      take({Kind::segment, found->entry.serial, 0}, *found->record);
      take({Kind::segment, found->entry.serial, 1}, {found->offset, found->entry.used_bytes()});
      serials.push_back(found->entry.serial);
    }
    keep_only(serials, Kind::segment, version.segments);
  }

  // Removes from `set` the records that were found but are not in `serials`, since another version may keep
  // those records.
  void keep_only(const std::vector<uint64_t>& serials, Kind kind, SerialSet& set) const {
    for (const auto& [serial, found] : records_of(kind, set)) {
      if (!std::ranges::binary_search(serials, serial)) set.remove(serial);
    }
  }

  // Returns whether the version's priority log is complete.
  bool take_log(Version& version) {
    std::vector<uint64_t> serials;
    uint64_t cost = 0;
    for (const Evidence wanted : kChoices) {
      serials.clear();
      cost = 0;
      for (const auto& [serial, likeliest] : records_of(Kind::log, version.log)) {
        const FoundRecord* record = pick({Kind::log, serial});
        if (record == nullptr || !meets(wanted, {Kind::log, serial}, *record)) continue;
        serials.push_back(serial);
        cost += log_cost(record->size);
      }
      if (cost == version.log_bytes) break;
    }
    for (const uint64_t serial : serials) take({Kind::log, serial}, *pick({Kind::log, serial}));
    keep_only(serials, Kind::log, version.log);
    version.compaction.reset();
    return std::exchange(version.log_bytes, cost) == cost;
  }

  // Returns the serials whose records meet `wanted`. For an overlay or a pack, its bytes must be found too.
  std::vector<uint64_t> choose_changes(Kind kind, const SerialSet& serials, Evidence wanted) {
    std::vector<uint64_t> chosen;
    for (const auto& [serial, likeliest] : records_of(kind, serials)) {
      const bool likely = meets(wanted, {kind, serial}, *likeliest);
      if (!likely && wanted == Evidence::in_last_commit) continue;
      if (has_two_parts(kind) ? segment(serial, kind) && (likely || segment(serial, kind)->in_use)
                              : likely && pick({kind, serial}) != nullptr)
        chosen.push_back(serial);
    }
    return chosen;
  }

  // Returns whether the version's updates and drops are complete, apart from lost packs.
  bool take_changes(Version& version, const std::string& whose) {
    bool whole = true;
    for (const Kind kind : kChangeKinds) {
      HeldValues& held = version.changes[kind];
      std::vector<uint64_t> serials;
      uint64_t digest = 0;
      for (const Evidence wanted : kChoices) {
        serials = choose_changes(kind, held.serials, wanted);
        digest = 0;
        for (const uint64_t serial : serials) digest ^= HeldValues::digest_of(serial);
        if (digest == held.digest) break;
      }
      for (const uint64_t serial : serials) {
        const FoundSegment* found = has_two_parts(kind) ? &*segment(serial, kind) : nullptr;
        take({kind, serial}, found != nullptr ? *found->record : *pick({kind, serial}));
        if (found != nullptr) take({kind, serial, 1}, {found->offset, found->entry.used_bytes()});
      }
      keep_only(serials, kind, held.serials);
      // A step whose pack is lost shows as damaged.
      if (std::exchange(held.digest, digest) == digest || kind == Kind::pack) continue;
      whole = false;
      result_.remarks.push_back(whose + (kind == Kind::drops
                                             ? "some drops are lost; those episodes are back"
                                             : "some updates are lost; those steps have earlier values"));
    }
    return whole;
  }

  void take_version(Version& version, const std::string& whose) {
    take_segments(version);
    if (!take_log(version))
      result_.remarks.push_back(whose + "some priorities are lost; those steps get an earlier one, or 1");
    // Once a slot's record is lost, its older records are left out too: they name steps that have had
    // successors since.
    std::set<uint32_t> lost;
    for (const StreamsRef& ref : std::exchange(version.streams, {})) {
      const FoundRecord* found = lost.contains(ref.slot) ? nullptr : pick({Kind::streams, ref.serial});
      if (found == nullptr) {
        lost.insert(ref.slot);
        continue;
      }
      take({Kind::streams, ref.serial}, *found);
      version.streams.push_back(ref);
    }
    if (!lost.empty()) result_.remarks.push_back(whose + "the record of open episodes is lost; they are cut");
  }

  // If the store has no garbage, a chunk that no checkpoint holds must have a damaged key.
  void take_state(uint64_t serial, const SerialSet& held) {
    const FoundRecord* chunk = pick({Kind::state, serial});
    if (chunk == nullptr && !root_.has_garbage) chunk = under_flipped_key(Kind::state, serial, held);
    if (chunk != nullptr) take({Kind::state, serial}, *chunk);
  }

  const File& data_;
  FileScan scan_;
  Root root_;
  // Serials from here on may be too new for any tree that can still be followed.
  uint64_t first_recent_ = UINT64_MAX;
  std::map<uint64_t, std::optional<FoundSegment>> segments_;
  Salvage result_;
};

}  // namespace

Salvage salvage(const File& data) { return Salvager(data).run(); }

}  // namespace replaydb
