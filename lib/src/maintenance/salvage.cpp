#include "maintenance/salvage.h"

#include <ranges>

#include "base/waiting.h"
#include "codec/tile.h"
#include "maintenance/remains.h"
#include "storage/audit.h"

namespace replaydb {
namespace {

int bits_apart(uint64_t a, uint64_t b) { return std::popcount(a ^ b); }

// An entry, and where the bytes are that it describes.
struct FoundSegment {
  SegmentEntry entry;
  const FoundRecord* record = nullptr;
  uint64_t offset = 0;
};

class Salvager {
 public:
  explicit Salvager(const File& data) : data_(data), remains_(search_file(data)) {}

  Salvage run() && {
    auto root = unless_damaged([&] { return newest_root(Snapshot(data_)); });
    root_ = root ? *root : infer_root();
    take_schema();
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
    SerialSet held_state;
    for (const CheckpointRecord& record : checkpoints) held_state.add(record.state);
    for (CheckpointRecord& record : checkpoints) {
      take_version(record.version, fmt::format("checkpoint {}: ", quote(record.name)));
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

  void put(Key key, Bytes bytes) { result_.values[key] = {0, bytes.size(), std::move(bytes)}; }
  void take(Key key, const FoundValue& value) { result_.values[key] = value; }

  [[nodiscard]] auto records_of(Kind kind, uint64_t begin = 0, uint64_t end = UINT64_MAX) const {
    return std::ranges::subrange(remains_.records.lower_bound({kind, begin}),
                                 remains_.records.lower_bound({kind, end}));
  }

  // The record with the strongest evidence, unless another is as likely.
  [[nodiscard]] const FoundRecord* pick(Key key) const {
    const auto known = remains_.records.find(key);
    if (known == remains_.records.end()) return nullptr;
    const std::vector<FoundRecord>& found = known->second;
    return found.size() == 1 || found[0].reach != found[1].reach ? found.data() : nullptr;
  }

  Root infer_root() {
    std::optional<std::tuple<uint64_t, Reach, uint64_t>> best;
    Root root;
    for (const FoundRecord& record : remains_.records[Key{}]) {
      auto found = decode<Root>(record);
      const std::tuple rank(found.next_serial, record.reach, found.live.tail - found.live.head);
      if (best && rank <= *best) continue;
      best = rank;
      root = std::move(found);
    }
    if (!best) fail<CorruptError>("no root record is left");
    add_later_values(root);
    result_.remarks.push_back(fmt::format(
        "the last commit had to be inferred, and has {} steps; a change that came after it would be lost",
        root.live.tail - root.live.head));
    return root;
  }

  // If the last root is gone, the values of its commit may still be there.
  void add_later_values(Root& root) {
    const uint64_t first_new = root.next_serial;
    Version& live = root.live;
    const auto later = [&](Kind kind, const auto& visit) {
      for (const auto& [key, found] : records_of(kind, first_new)) {
        // The last commit's tree may still show a damaged key.
        if (key.serial - first_new > UINT16_MAX) continue;
        root.next_serial = std::max(root.next_serial, key.serial + 1);
        visit(key.serial, found[0]);
      }
    };
    later(Kind::segment, [&](uint64_t serial, const FoundRecord& record) {
      const auto entry = decode<SegmentEntry>(record);
      if (entry.end_seq() < live.tail) return;
      live.segments.add(serial);
      live.added += entry.end_seq() - std::exchange(live.tail, entry.end_seq());
      live.tails.clear();  // they name steps that now have successors
      for (const IdSpan& span : entry.ids) root.next_id = std::max(root.next_id, span.last + 1);
      for (const HeapSpan& span : entry.heap) root.next_address = std::max(root.next_address, span.end);
    });
    if (root.next_serial > first_new) {
      later(Kind::log, [&](uint64_t serial, const FoundRecord& record) {
        live.log.add(serial);
        live.log_bytes += log_cost(record.size);
      });
    }
    later(Kind::checkpoint, [&](uint64_t serial, const FoundRecord& record) {
      const std::string name = decode<CheckpointRecord>(record).name;
      for (const auto& [key, older] : records_of(Kind::checkpoint, 0, serial)) {
        if (decode<CheckpointRecord>(older[0]).name == name) root.checkpoints.remove(key.serial);
      }
      root.checkpoints.add(serial);
    });
  }

  void take_schema() {
    const FoundRecord* schema = pick({Kind::schema, root_.schema_serial});
    for (const auto& [key, found] : records_of(Kind::schema)) {
      if (schema == nullptr && found[0].reach == Reach::last_commit &&
          bits_apart(key.serial, root_.schema_serial) == 1)
        schema = found.data();
    }
    if (schema == nullptr) fail<CorruptError>("no copy of the schema is left");
    take({Kind::schema, root_.schema_serial}, *schema);
  }

  // Whether the segment's first or last row is there, or without rows its first frame.
  [[nodiscard]] bool lies_at(const SegmentEntry& entry, uint64_t offset) const {
    const auto has_row = [&](size_t row) {
      const size_t at = row * entry.row_bytes;
      return is_sealed(entry, at, data_.read(offset + at, entry.row_bytes));
    };
    const auto probe = [&] {
      if (entry.rows > 0 || entry.heap.empty())
        return entry.rows > 0 && (has_row(0) || has_row(entry.rows - 1));
      const size_t size = Tile::size_from_header(data_.read(offset, sizeof(TileHeader)).data());
      const Tile checked(data_.read(offset, size), entry.heap[0].begin);
      return true;
    };
    return unless_damaged(probe).value_or(false);
  }

  [[nodiscard]] std::optional<uint64_t> find_bytes(const SegmentEntry& entry, Reach reach) const {
    std::optional<uint64_t> unconfirmed;
    for (auto [place, end] = remains_.places.equal_range(entry.serial); place != end; ++place) {
      if (lies_at(entry, place->second.first)) return place->second.first;
      if (place->second.second == Reach::last_commit) unconfirmed = place->second.first;
    }
    // Other entries are mostly those of deleted segments, and a search for each would take too long.
    if (reach != Reach::last_commit) return unconfirmed;
    for (const uint64_t offset : remains_.large_values) {
      check_interrupt();
      if (lies_at(entry, offset)) return offset;
    }
    return unconfirmed;
  }

  const std::optional<FoundSegment>& segment(uint64_t serial) {
    const auto [known, is_new] = segments_.try_emplace(serial);
    for (const FoundRecord& record : remains_.records.at({Kind::segment, serial})) {
      if (!is_new || known->second) break;
      auto entry = decode<SegmentEntry>(record);
      if (const auto offset = find_bytes(entry, record.reach))
        known->second = {std::move(entry), &record, *offset};
    }
    return known->second;
  }

  // A version's ranges also span deleted segments, such as those that a later one absorbed. So the later of
  // two that overlap is the one that belongs.
  std::vector<const FoundSegment*> choose_segments(const Version& version, Reach least) {
    std::vector<const FoundSegment*> chosen;
    SerialSet addresses;
    uint64_t end_seq = version.tail;
    for (const auto& [begin, end] : version.segments.ranges | std::views::reverse) {
      for (const auto& [key, records] : records_of(Kind::segment, begin, end) | std::views::reverse) {
        if (records[0].reach < least || !segment(key.serial)) continue;
        const FoundSegment& found = *segment(key.serial);
        SerialSet own;
        for (const HeapSpan& span : found.entry.heap) own.add(SerialSet::between(span.begin, span.end));
        if (found.entry.end_seq() > end_seq || !own.without(own.without(addresses)).empty()) continue;
        addresses.add(own);
        end_seq = found.entry.first_seq;
        chosen.push_back(&found);
      }
    }
    return chosen;
  }

  void take_segments(Version& version) {
    const auto digest_of = [](const std::vector<const FoundSegment*>& segments) {
      uint64_t digest = 0;
      for (const FoundSegment* found : segments) digest ^= found->entry.salt;
      return digest;
    };
    auto chosen = choose_segments(version, Reach::last_commit);
    if (digest_of(chosen) != version.digest) chosen = choose_segments(version, Reach::previous_commit);
    version.digest = digest_of(chosen);
    std::vector<uint64_t> serials;
    for (const FoundSegment* found : chosen | std::views::reverse) {
      take({Kind::segment, found->entry.serial, 0}, *found->record);
      take({Kind::segment, found->entry.serial, 1}, {found->offset, found->entry.used_bytes()});
      serials.push_back(found->entry.serial);
    }
    keep_only(serials, Kind::segment, version.segments);
  }

  // Another version may take the rest.
  void keep_only(const std::vector<uint64_t>& serials, Kind kind, SerialSet& set) const {
    for (const auto& [key, found] : records_of(kind)) {
      if (set.contains(key.serial) && !std::ranges::binary_search(serials, key.serial))
        set.remove(key.serial);
    }
  }

  // Returns whether it is whole.
  bool take_log(Version& version) {
    std::vector<uint64_t> serials;
    uint64_t cost = 0;
    for (const Reach least : {Reach::last_commit, Reach::previous_commit}) {
      serials.clear();
      cost = 0;
      for (const auto& [key, found] : records_of(Kind::log)) {
        const FoundRecord* record = version.log.contains(key.serial) ? pick(key) : nullptr;
        if (record == nullptr || record->reach < least) continue;
        serials.push_back(key.serial);
        cost += log_cost(record->size);
      }
      if (cost == version.log_bytes) break;
    }
    for (const uint64_t serial : serials) take({Kind::log, serial}, *pick({Kind::log, serial}));
    keep_only(serials, Kind::log, version.log);
    version.snapshot.reset();
    return std::exchange(version.log_bytes, cost) == cost;
  }

  void take_version(Version& version, const std::string& whose) {
    take_segments(version);
    if (!take_log(version))
      result_.remarks.push_back(whose + "some priorities are lost; those steps get an earlier one, or 1");
    const size_t lost = std::erase_if(version.tails, [&](const TailsRef& ref) {
      const FoundRecord* found = pick({Kind::tails, ref.serial});
      if (found != nullptr) take({Kind::tails, ref.serial}, *found);
      return found == nullptr;
    });
    if (lost > 0) result_.remarks.push_back(whose + "the record of open episodes is lost; they are cut");
  }

  // Without garbage, a chunk that no checkpoint holds has a damaged key.
  void take_state(uint64_t serial, const SerialSet& held) {
    const FoundRecord* chunk = pick({Kind::state, serial});
    for (const auto& [key, found] : records_of(Kind::state)) {
      if (chunk != nullptr || root_.has_garbage) break;
      if (!held.contains(key.serial) && found[0].reach == Reach::last_commit &&
          bits_apart(key.serial, serial) == 1)
        chunk = found.data();
    }
    if (chunk != nullptr) take({Kind::state, serial}, *chunk);
  }

  const File& data_;
  Remains remains_;
  Root root_;
  std::map<uint64_t, std::optional<FoundSegment>> segments_;
  Salvage result_;
};

}  // namespace

Salvage salvage(const File& data) { return Salvager(data).run(); }

}  // namespace replaydb
