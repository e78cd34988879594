#include "maintenance/adopt.h"

#include "api/editing.h"
#include "maintenance/rewriter.h"
#include "maintenance/same_fields.h"
#include "schema/infer.h"

namespace replaydb {
namespace {

SchemaRecord joint_schema(const Snapshot& target, const Snapshot& source) {
  if (!source.schema()->complete()) return target.schema()->of_rows();
  if (!target.schema()->complete()) {
    check_declarations(*source.schema(), all_declarations(*target.schema(), {}));
    return source.schema()->of_rows();
  }
  SchemaRecord schema = target.schema()->of_rows();
  accept_fields(schema, StoreFields(target), StoreFields(source));
  return schema;
}

void adopt_into(const Path& directory, Scanner& source) {
  const SoleAccess access(directory);
  const Snapshot target = newest_snapshot(directory);
  const LmdbReader reader(target.file());
  check_before_writing(reader);
  const SchemaRecord schema = joint_schema(target, source.snapshot());
  GarbageCollector collector;
  Edit edit(target.file(), target.root(), collector);
  accept_priorities(edit.root, source.snapshot());
  for (const CheckpointRecord& old : reader.checkpoints(edit.root)) {
    if (old.name == source.snapshot().committed().checkpoint->name) edit.root.checkpoints.remove(old.serial);
  }
  const uint64_t id_offset = round_up(edit.root.next_id, uint64_t{1} << kIdBlockBits);
  edit.root.next_id = id_offset + round_up(source.snapshot().root().next_id, uint64_t{1} << kIdBlockBits);
  CheckpointRecord record = *source.snapshot().committed().checkpoint;
  rewrite_checkpoint(edit, schema, source, {.id_offset = id_offset}, record);
  edit.put_checkpoint(record);
  if (encode_record(schema) != encode_record(target.schema()->of_rows())) edit.put_schema(schema);
  if (edit.root.metadata_serial == 0 && source.snapshot().root().metadata_serial != 0)
    edit.put_metadata(read_metadata(source.snapshot()));
  edit.commit();
}

}  // namespace

void adopt_checkpoint(const Path& source, const std::string& name, const Path& destination) {
  if (!holds_store(absolute_directory(destination))) {
    copy(source, destination, {.checkpoint = name});
    return;
  }
  with_store(source, [&](const Path& from) {
    Scanner scanner(from, name);
    check_page_numbers(scanner.snapshot().file());
    with_store(destination, [&](const Path& to) {
      if (from != to) adopt_into(to, scanner);
    });
  });
}

}  // namespace replaydb
