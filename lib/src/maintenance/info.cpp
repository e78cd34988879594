#include "api/handle.h"
#include "api/versions.h"
#include "lmdb/directory.h"
#include "write/byte_account.h"

namespace replaydb {
namespace {

// Codecs that users need not tell apart have one name.
std::vector<std::string> name_codecs(uint32_t codecs) {
  constexpr std::array<std::string_view, kCodecNames.size()> kNames = {
      "raw", "lz4", "lz4", "patch", "picture", "picture", "jpeg", "jpeg", "bfloat16"};
  std::vector<std::string> names;
  for (size_t codec = 0; codec < kNames.size(); ++codec) {
    if ((codecs >> codec & 1) != 0 && std::ranges::count(names, kNames[codec]) == 0)
      names.emplace_back(kNames[codec]);
  }
  return names;
}

void add_updates(const ReadView& view, std::vector<FieldInfo>& fields) {
  for (size_t leaf = 0; const uint64_t bytes : cell_bytes_by_leaf(view)) fields[leaf++].stored_bytes += bytes;
  const std::vector<LeafUse> packs = view.data().read_lmdb([&](const LmdbReader& reader) {
    std::vector<LeafUse> uses;
    const auto add = [&](const SegmentEntry& pack, const Stored&) {
      for (const LeafUse& use : pack.uses)
        add_use(uses, {.leaf = use.leaf, .stored_bytes = pack.used_bytes()});
      return true;
    };
    reader.scan_segments(view.version().changes[Kind::pack].serials, add, Kind::pack);
    return uses;
  });
  for (const LeafUse& use : packs) fields.at(use.leaf).stored_bytes += use.stored_bytes;
}

std::vector<FieldInfo> describe_fields(const ReadView& view) {
  const Schema& schema = *view.schema();
  std::vector<FieldInfo> fields;
  for (const Leaf& leaf : schema.leaves) {
    const size_t in_row = leaf.late ? 0 : !leaf.framed() ? leaf.bytes : leaf.planes * sizeof(FrameRef);
    fields.push_back({leaf.field, leaf.shape, leaf.variable() ? 0 : view.size() * leaf.sampled_bytes(),
                      view.size() * in_row});
    if (leaf.layout == Layout::in_row) fields.back().codecs = {"raw"};
    if (leaf.variable()) fields.back().sampled_shape[0] = kVariable;
    if (leaf.dtype() == DType::text) fields.back().sampled_shape = {};
  }
  for (const LeafUse& use : view.committed_uses()) {
    if (use.leaf >= fields.size()) fail<CorruptError>("a segment's entry is damaged");
    fields[use.leaf].raw_bytes += use.variable_bytes;
    fields[use.leaf].stored_bytes += use.stored_bytes;
    fields[use.leaf].codecs = name_codecs(use.codecs);
    if (use.codecs == 0 && use.stored_bytes > 0) fields[use.leaf].codecs = {"format 1"};
  }
  add_updates(view, fields);
  for (const size_t next : schema.successors) {
    if (fields[next].codecs.empty()) fields[next].codecs = fields[schema.leaves[next].predecessor].codecs;
  }
  std::erase_if(fields,
                [&](const FieldInfo& info) { return schema.leaves[schema.find(info.field.name)].hidden; });
  return fields;
}

uint64_t bytes_held(const File& data, const Holdings& held, const Holdings& except) {
  return read_lmdb(data, [&](const LmdbReader& reader) {
    uint64_t bytes = 0;
    for (const Kind kind : kValueKinds) {
      reader.scan(kind, held[kind].without(except[kind]), [&](const Stored& value) {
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
  const auto open = Handle::of(store).connection();
  Info result{.format = stated_format(store.path()), .stats = store.stats()};
  const auto checkpoints = list_checkpoints(*open);
  open->readers.read([&](Reading& reading) {
    const ReadView& view = reading.view();
    const Root& root = view.root();
    result.capacity = root.capacity;
    result.max_disk = root.max_disk;
    if (root.priorities) {
      result.priority_alpha = root.priorities->alpha;
      result.priority_eps = root.priorities->eps;
    }
    result.fields = describe_fields(view);
    result.checkpoints.clear();
    for (const CheckpointRecord& record : checkpoints) {
      result.checkpoints.push_back({describe(record), bytes_held(view.file(), record.holdings(), {}),
                                    bytes_held(view.file(), record.holdings(), root.holdings())});
    }
  });
  try {
    result.metadata = store.metadata();
  } catch (const CorruptError&) {
    result.metadata.reset();  // the rest does not depend on it
  }
  try {
    const Locks locks(store.path(), Locks::Access::inspect);
    result.writers = locks.writers();
    result.attached = open->index.attachments(locks);
  } catch (const IoError&) {
    result.writers.clear();  // where locks do not work, nobody can be writing
  }
  return result;
}

}  // namespace replaydb
