// merge(), which encodes the live steps of several stores again, as one new store.

#include "api/editing.h"
#include "api/opening.h"
#include "base/random.h"
#include "maintenance/new_file.h"
#include "maintenance/redeclare.h"
#include "maintenance/same_fields.h"
#include "schema/infer.h"
#include "schema/metadata.h"

namespace replaydb {
namespace {

// The first source with fields gives the layout, and the first source with priorities gives the priority
// settings.
std::pair<Root, SchemaRef> plan_merge(const std::vector<Path>& sources, std::span<const Field> declared,
                                      CommonMetadata& metadata) {
  Root root;
  SchemaRecord schema;
  std::vector<ColumnSpec> late;
  std::optional<StoreFields> first;
  for (const Path& source : sources) {
    with_store(source, [&](const Path& directory) {
      Scanner scanner(directory);
      const Snapshot& stored = scanner.snapshot();
      root.live.added += stored.size();
      root.live.largest_priority = std::max(root.live.largest_priority, stored.version().largest_priority);
      accept_priorities(root, stored);
      metadata.add(read_metadata(stored));
      if (!stored.schema()->complete()) return;
      StoreFields fields(stored);
      fields.schema = redeclare(scanner, declared, first ? first->schema.get() : nullptr);
      if (!first) {
        first = fields;
        schema = fields.schema->of_rows();
      }
      accept_fields(schema, *first, fields);
      accept_late_fields(late, schema, fields);
    });
  }
  if (!first)
    std::ranges::transform(declared, std::back_inserter(schema.declared),
                           [](const Field& field) { return FieldRecord{field}; });
  auto merged = std::make_shared<const Schema>(schema, late);
  check_declarations(*merged, declared, "merge changes only video, jpeg, resize, dtype and role");
  return {root, std::move(merged)};
}

}  // namespace

MergeResult merge(const std::vector<Path>& sources, const Path& destination, const MergeOptions& options) {
  require(!sources.empty(), "merge needs at least one source");
  require(options.capacity != 0U, "capacity must be at least 1, got 0");
  const Path target = absolute_directory(destination);
  const auto refuse_store = [&] {
    if (holds_store(target))
      fail<ExistsError>("there is a store at {} already; choose a new directory", quote(target.native()));
  };
  refuse_store();
  std::ranges::for_each(options.fields, check_declaration);
  CommonMetadata metadata;
  const auto plan = plan_merge(sources, options.fields, metadata);
  Root root = plan.first;
  const uint64_t total = root.live.added;
  root.store_id = Random::entropy();
  root.generation_id = Random::entropy();
  root.capacity = stored_capacity(options.capacity);
  make_directories(target);
  const SoleAccess access(target);
  refuse_store();
  NewFile file(target, root);
  Edit& edit = file.edit;
  edit.put_schema(plan.second->of_rows());
  edit.put_metadata(metadata.json());
  Rewriter rewriter(edit, plan.second);
  for (const Path& source : sources) {
    with_store(source, [&](const Path& directory) {
      Scanner scanner(directory);
      const uint64_t before = edit.root.live.end_seq;
      const auto progress = [&](uint64_t done, uint64_t) {
        if (options.progress) options.progress(before + done, total);
      };
      const auto fail_source_changed = [&] {
        fail<BusyError>("store {} changed while it was being merged; merge a copy of it",
                        quote(directory.native()));
      };
      try {
        rewriter.add(scanner, {.id_offset = edit.root.next_id,
                               .progress = progress,
                               .first_kept_seq = total - std::min(total, root.capacity.value_or(total))});
      } catch (const StaleSnapshot&) {
        fail_source_changed();
      } catch (const CorruptError&) {
        if (scanner.refresh()) fail_source_changed();
        throw;
      }
      edit.root.next_id += round_up(scanner.snapshot().root().next_id, uint64_t{1} << kIdBlockBits);
    });
  }
  rewriter.finish();
  rewriter.evict_for_capacity();
  file.publish();
  return {edit.root.live.steps(), metadata.left_out()};
}

}  // namespace replaydb
