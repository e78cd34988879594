// info(), which describes a store: its settings, the bytes of each field and checkpoint, and the processes
// that have it open.

#include "api/checkpoints.h"
#include "api/handle.h"
#include "lmdb/directory.h"
#include "write/byte_account.h"

namespace replaydb {
namespace {

// Codecs that users need not tell apart have one name.
std::vector<std::string> name_codecs(uint32_t codecs) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"raw", "lz4", "lz4", "patch", "picture", "picture", "jpeg", "jpeg", "bfloat16", "video", "video"});
  static_assert(kNames.size() == kCodecNames.size());
  std::vector<std::string> names;
  for (size_t codec = 0; codec < kNames.size(); ++codec) {
    if ((codecs >> codec & 1) != 0 && std::ranges::count(names, kNames[codec]) == 0)
      names.emplace_back(kNames[codec]);
  }
  return names;
}

void add_updates(const Snapshot& snapshot, std::vector<FieldInfo>& fields) {
  for (size_t column = 0; const uint64_t bytes : cell_bytes_by_column(snapshot))
    fields[column++].stored_bytes += bytes;
  const std::vector<ColumnUse> packs = snapshot.data().read_lmdb([&](const LmdbReader& reader) {
    std::vector<ColumnUse> uses;
    const auto add = [&](const SegmentEntry& stored, const LmdbValue&) {
      const PackEntry pack = PackEntry::from(stored);
      add_use(uses, {.column = pack.column, .stored_bytes = pack.used_bytes()});
      return true;
    };
    reader.scan_segments(snapshot.version().changes[Kind::pack].serials, add, Kind::pack);
    return uses;
  });
  for (const ColumnUse& use : packs) fields.at(use.column).stored_bytes += use.stored_bytes;
}

std::vector<FieldInfo> describe_fields(const Snapshot& snapshot) {
  const Schema& schema = *snapshot.schema();
  std::vector<FieldInfo> fields;
  for (const ColumnSpec& column : schema.columns) {
    const size_t in_row = column.late        ? 0
                          : !column.framed() ? column.bytes
                                             : column.planes * sizeof(FrameRef);
    fields.push_back({column.field, column.shape,
                      column.variable() ? 0 : snapshot.size() * column.sampled_bytes(),
                      snapshot.size() * in_row});
    if (column.layout == Layout::in_row) fields.back().codecs = {"raw"};
    if (column.variable()) fields.back().sampled_shape[0] = kVariable;
    if (column.dtype() == DType::text) fields.back().sampled_shape = {};
  }
  for (const ColumnUse& use : snapshot.committed_uses()) {
    if (use.column >= fields.size()) fail<CorruptError>("a segment's entry is damaged");
    fields[use.column].raw_bytes += use.variable_bytes;
    fields[use.column].stored_bytes += use.stored_bytes;
    fields[use.column].codecs = name_codecs(use.codecs);
    if (format_1::lacks_codecs(use.codecs, use.stored_bytes)) fields[use.column].codecs = {"format 1"};
  }
  add_updates(snapshot, fields);
  for (const size_t next : schema.successors) {
    if (fields[next].codecs.empty()) fields[next].codecs = fields[schema.columns[next].predecessor].codecs;
  }
  std::erase_if(fields,
                [&](const FieldInfo& info) { return schema.columns[schema.find(info.field.name)].hidden; });
  return fields;
}

uint64_t bytes_held(const File& data, const SerialsByKind& held, const SerialsByKind& except) {
  return read_lmdb(data, [&](const LmdbReader& reader) {
    uint64_t bytes = 0;
    for (const Kind kind : kValueKinds) {
      reader.scan(kind, held[kind].without(except[kind]), [&](const LmdbValue& value) {
        bytes += value.size;
        return true;
      });
    }
    return bytes;
  });
}

}  // namespace

Info info(const Path& path, const std::optional<std::string>& checkpoint) {
  const Store store = Store::open(path, {.memory = 8 * kMiB, .mode = Mode::read, .checkpoint = checkpoint});
  const auto connection = connection_of(store);
  Info result{.format = stated_format(store.path()), .stats = store.stats()};
  const auto checkpoints = list_checkpoints(*connection);
  connection->readers.read([&](ReadScope& scope) {
    const Snapshot& snapshot = scope.snapshot();
    const Root& root = snapshot.root();
    result.capacity = root.capacity;
    result.max_disk = root.max_disk;
    if (root.priorities) {
      result.priority_alpha = root.priorities->alpha;
      result.priority_eps = root.priorities->eps;
    }
    result.fields = describe_fields(snapshot);
    result.checkpoints.clear();
    for (const CheckpointRecord& record : checkpoints) {
      result.checkpoints.push_back({describe(record), bytes_held(snapshot.file(), record.holdings(), {}),
                                    bytes_held(snapshot.file(), record.holdings(), root.holdings())});
    }
  });
  try {
    result.metadata = store.metadata();
  } catch (const CorruptError&) {
    result.metadata.reset();  // The rest of the report does not depend on the metadata.
  }
  try {
    const Locks locks(store.path(), Locks::Access::inspect);
    result.writers = locks.writers();
    result.attached = connection->index.attachments(locks);
  } catch (const IoError&) {
    result.writers.clear();  // where locks do not work, nobody can be writing
  }
  return result;
}

}  // namespace replaydb
