#include "bindings.h"
#include "maintenance/adopt.h"

namespace replaydb::python {

void bind_maintenance(nb::module_& module) {
  using namespace nb::literals;
  using Count = std::optional<uint64_t>;
  using Number = std::optional<double>;
  static const auto as_dict = [](auto... items) {
    return nb::module_::import_("builtins").attr("dict")(std::move(items)...);
  };

  module.def(
      "prune",
      [](const nb::bytes& path, Count keep_last, Number older_than, Count max_size, Number return_below,
         Count shorter_than, bool dry_run) {
        const PruneResult result = without_gil([&, store = path_of(path)] {
          return prune(store, {keep_last, older_than, max_size, return_below, shorter_than, dry_run});
        });
        return as_dict("steps_dropped"_a = result.steps_dropped, "steps_kept"_a = result.steps_kept,
                       "episodes_dropped"_a = result.episodes_dropped);
      },
      "path"_a, "keep_last"_a.none(), "older_than"_a.none(), "max_size"_a.none(), "return_below"_a.none(),
      "shorter_than"_a.none(), "dry_run"_a);

  module.def("compact", [](const nb::bytes& path) {
    const CompactResult result = without_gil([store = path_of(path)] { return compact(store); });
    return as_dict("bytes_before"_a = result.bytes_before, "bytes_after"_a = result.bytes_after);
  });

  module.def("verify", [](const nb::bytes& path, bool full, bool repair, bool dry_run) {
    const VerifyResult result =
        without_gil([&, store = path_of(path)] { return verify(store, {full, repair, dry_run}); });
    return as_dict("ok"_a = result.problems.empty(), "problems"_a = result.problems,
                   "steps_checked"_a = result.steps_checked, "steps_damaged"_a = result.steps_damaged,
                   "checkpoints_damaged"_a = result.checkpoints_damaged, "repaired"_a = result.repaired);
  });

  module.def(
      "copy",
      [](const nb::bytes& source, const nb::bytes& destination, const std::optional<std::string>& checkpoint,
         bool overwrite) {
        const CopyResult result = without_gil([&, from = path_of(source), to = path_of(destination)] {
          return copy(from, to, {.checkpoint = checkpoint, .overwrite = overwrite});
        });
        return as_dict("steps"_a = result.steps, "bytes_copied"_a = result.bytes_copied,
                       "bytes_reused"_a = result.bytes_reused);
      },
      "source"_a, "destination"_a, "checkpoint"_a.none(), "overwrite"_a);

  module.def("adopt_checkpoint", [](const nb::bytes& source, const std::string& name,
                                    const nb::bytes& destination) {
    without_gil([&, from = path_of(source), to = path_of(destination)] { adopt_checkpoint(from, name, to); });
  });

  module.def(
      "merge",
      [](const std::vector<nb::bytes>& sources, const nb::bytes& destination, Count capacity,
         const std::vector<Field>& fields) {
        std::vector<std::filesystem::path> paths(sources.size());
        std::ranges::transform(sources, paths.begin(), path_of);
        const MergeResult result = without_gil([&, to = path_of(destination)] {
          return merge(paths, to, {.capacity = capacity, .fields = fields});
        });
        return as_dict("steps"_a = result.steps, "metadata_left_out"_a = result.metadata_left_out);
      },
      "sources"_a, "destination"_a, "capacity"_a.none(), "fields"_a);
}

}  // namespace replaydb::python
