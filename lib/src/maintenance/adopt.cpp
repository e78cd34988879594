#include "maintenance/adopt.h"

#include "maintenance/rewriter.h"
#include "maintenance/same_fields.h"
#include "schema/infer.h"

namespace replaydb {
namespace {

SchemaRecord joint_schema(const Catalog& target, const Catalog& source) {
  if (!source.schema()->complete()) return *target.schema();
  if (!target.schema()->complete()) {
    check_declarations(*source.schema(), all_declarations(*target.schema(), {}));
    return *source.schema();
  }
  SchemaRecord schema = *target.schema();
  accept_fields(schema, target, source);
  return schema;
}

void adopt_into(const Path& directory, View& source) {
  const SoleAccess access(directory);
  const Catalog target(directory, {});
  const LmdbReader reader(target.file());
  check_before_writing(reader);
  const SchemaRecord schema = joint_schema(target, source.catalog);
  Pins pins;
  Edit edit(target.file(), target.root(), pins);
  accept_priorities(edit.root, source.catalog);
  for (const CheckpointRecord& old : reader.checkpoints(edit.root)) {
    if (old.name == source.catalog.checkpoint()->name) edit.root.checkpoints.remove(old.serial);
  }
  const uint64_t id_offset = round_up(edit.root.next_id, uint64_t{1} << kIdBlockBits);
  edit.root.next_id = id_offset + round_up(source.catalog.root().next_id, uint64_t{1} << kIdBlockBits);
  CheckpointRecord record = *source.catalog.checkpoint();
  rewrite_checkpoint(edit, std::make_shared<const Schema>(schema), source, {.id_offset = id_offset}, record);
  edit.put_checkpoint(record);
  if (encode_record(schema) != encode_record<SchemaRecord>(*target.schema()))
    edit.put_schema(encode_record(schema));
  edit.commit();
}

}  // namespace

void adopt_checkpoint(const Path& source, const std::string& name, const Path& destination) {
  if (!holds_store(absolute_directory(destination))) {
    copy(source, destination, {.checkpoint = name});
    return;
  }
  with_store(source, [&](const Path& from) {
    View view(from, name);
    check_page_numbers(view.catalog.file());
    with_store(destination, [&](const Path& to) {
      if (from != to) adopt_into(to, view);
    });
  });
}

}  // namespace replaydb
