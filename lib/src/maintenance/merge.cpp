#include "base/random.h"
#include "maintenance/new_file.h"
#include "schema/names.h"

namespace replaydb {
namespace {

void check_same_fields(const Catalog& a, const Catalog& b) {
  for (const Leaf& leaf : a.schema()->leaves) {
    const int64_t other = b.schema()->find(leaf.name());
    if (other < 0 ? !leaf.hidden
                  : encode_record(leaf.field) != encode_record(b.schema()->leaves[other].field)) {
      fail<SchemaError>("field {} of {} {} {}; only stores with the same fields can be merged",
                        quote(plain_name(leaf.name())), quote(a.directory().native()),
                        other < 0 ? "is missing from" : "differs in", quote(b.directory().native()));
    }
  }
}

// The first source with fields gives the layout, and the first with priorities their settings.
std::pair<Root, SchemaRecord> plan_merge(const std::vector<Path>& sources) {
  Root root;
  SchemaRecord schema;
  std::optional<Catalog> first;
  for (const Path& source : sources) {
    with_store(source, [&](const Path& directory) {
      const Catalog catalog(directory, {});
      root.live.added += catalog.size();
      root.live.largest_priority = std::max(root.live.largest_priority, catalog.version().largest_priority);
      const auto& theirs = catalog.root().priorities;
      if (!root.priorities) root.priorities = theirs;
      if (theirs && (theirs->alpha != root.priorities->alpha || theirs->eps != root.priorities->eps)) {
        fail<SchemaError>("store {} has another priority_alpha or priority_eps than an earlier source",
                          quote(directory.native()));
      }
      if (!catalog.schema()->complete()) return;
      if (!first) schema = *first.emplace(directory, std::nullopt).schema();
      check_same_fields(*first, catalog);
      check_same_fields(catalog, *first);
      for (Leaf& leaf : schema.leaves) {
        const int64_t other = catalog.schema()->find(leaf.name());
        leaf.hidden &= other < 0 || catalog.schema()->leaves[other].hidden;
      }
    });
  }
  return {root, schema};
}

}  // namespace

uint64_t merge(const std::vector<Path>& sources, const Path& destination, const MergeOptions& options) {
  require(!sources.empty(), "merge needs at least one source");
  require(options.capacity != 0U, "capacity must be at least 1, got 0");
  const Path target = absolute_directory(destination);
  const auto refuse_store = [&] {
    if (holds_store(target))
      fail<ExistsError>("there is a store at {} already; choose a new directory", quote(target.native()));
  };
  refuse_store();
  const auto plan = plan_merge(sources);
  Root root = plan.first;
  const uint64_t total = root.live.added;
  root.store_id = Random::entropy();
  root.lineage = Random::entropy();
  root.capacity = options.capacity.value_or(std::max<uint64_t>(total, 1));
  make_directories(target);
  const SoleAccess access(target);
  refuse_store();
  NewFile file(target, root);
  Edit& edit = file.edit;
  edit.root.schema_serial = edit.new_serial();
  edit.put({Kind::schema, edit.root.schema_serial}, encode_record(plan.second));
  Rewriter rewriter(edit, std::make_shared<const Schema>(plan.second));
  for (const Path& source : sources) {
    with_store(source, [&](const Path& directory) {
      View view(directory);
      const uint64_t before = edit.root.live.tail;
      const auto progress = [&](uint64_t done, uint64_t) {
        if (options.progress) options.progress(before + done, total);
      };
      const auto outrun = [&] {
        fail<BusyError>("store {} changed while it was being merged; merge a copy of it",
                        quote(directory.native()));
      };
      try {
        rewriter.add(view, {.id_offset = edit.root.next_id,
                            .masses = view.catalog.root().priorities ? &view.priorities.tree() : nullptr,
                            .progress = progress});
      } catch (const Outrun&) {
        outrun();
      } catch (const CorruptError&) {
        if (view.catalog.refresh()) outrun();
        throw;
      }
      edit.root.next_id += round_up(view.catalog.root().next_id, uint64_t{1} << kIdBlockBits);
    });
  }
  rewriter.finish();
  file.publish();
  return edit.root.live.tail - edit.root.live.head;
}

}  // namespace replaydb
