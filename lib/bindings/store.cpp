#include "api/adapters.h"
#include "bindings.h"
#include "schema/metadata.h"

namespace replaydb::python {
namespace {

using namespace nb::literals;
using Text = std::optional<std::string>;

Text name_of(std::optional<DType> dtype) { return dtype ? Text(dtype_name(*dtype)) : Text(); }
std::optional<DType> dtype_named(const Text& name) {
  return name ? std::optional(parse_dtype(*name)) : std::nullopt;
}

void bind_records(nb::module_& module) {
  nb::class_<Field>(module, "Field")
      .def(
          "__init__",
          [](Field* self, const std::string& name, const std::optional<Shape>& shape, const Text& dtype,
             bool optional, const Text& role, const Text& store_as, bool grayscale,
             std::optional<std::array<int64_t, 2>> resize, std::optional<int> jpeg, const Text& next_of,
             bool inexact, std::optional<int> video) {
            const Role meaning = !role             ? Role::none
                                 : *role == "end"  ? Role::end
                                 : *role == "data" ? Role::data
                                                   : Role::reward;
            new (self) Field{name,      shape,   dtype_named(dtype),
                             optional,  meaning, dtype_named(store_as),
                             grayscale, resize,  jpeg,
                             next_of,   inexact, video};
          },
          "name"_a, "shape"_a.none(), "dtype"_a.none(), "optional"_a, "role"_a.none(), "store_as"_a.none(),
          "grayscale"_a, "resize"_a.none(), "jpeg"_a.none(), "next_of"_a.none(), "inexact"_a,
          "video"_a.none())
      .def_ro("name", &Field::name)
      .def_ro("shape", &Field::shape)
      .def_ro("optional", &Field::optional)
      .def_ro("grayscale", &Field::grayscale)
      .def_ro("resize", &Field::resize)
      .def_ro("jpeg", &Field::jpeg)
      .def_ro("video", &Field::video)
      .def_ro("next_of", &Field::next_of)
      .def_ro("inexact", &Field::inexact)
      .def_prop_ro("dtype", [](const Field& field) { return name_of(field.dtype); })
      .def_prop_ro("store_as", [](const Field& field) { return name_of(field.store_as); })
      .def_prop_ro("role", [](const Field& field) {
        return field.role == Role::none ? Text() : Text(role_name(field.role));
      });

  nb::class_<Checkpoint>(module, "Checkpoint")
      .def_ro("name", &Checkpoint::name)
      .def_ro("steps", &Checkpoint::steps)
      .def_ro("time", &Checkpoint::time)
      .def_ro("has_state", &Checkpoint::has_state);
}

Store open_store(const nb::bytes& path, const std::vector<Field>& fields, const nb::kwargs& settings) {
  Options options{.fields = fields};
  const auto take = [&]<class T>(const char* name, T& out) { out = nb::cast<T>(settings[name]); };
  std::string mode;
  std::optional<int64_t> threads;
  std::optional<std::tuple<double, uint64_t, double, double>> limiter;
  take("capacity", options.capacity);
  take("max_disk", options.max_disk);
  take("memory", options.memory);
  take("seed", options.seed);
  take("mode", mode);
  take("shared", options.shared);
  take("priority_alpha", options.priority_alpha);
  take("priority_eps", options.priority_eps);
  take("commit_interval", options.commit_interval);
  take("threads", threads);
  take("checkpoint", options.checkpoint);
  take("limiter", limiter);
  take("busy_timeout", options.busy_timeout);
  if (settings.contains("snapshot")) take("snapshot", options.snapshot);  // only replaydb-convert gives it
  options.mode = mode == "r" ? Mode::read : mode == "x" ? Mode::create : Mode::append;
  if (threads) options.threads = static_cast<int>(std::min<int64_t>(*threads, INT32_MAX));
  if (limiter) options.limiter = std::apply([](auto... values) { return Limiter{values...}; }, *limiter);
  const auto directory = path_of(path);
  return without_gil([&] { return Store::open(directory, options); });
}

void bind_adding(nb::class_<Store, Readable>& store) {
  store
      .def(
          "add",
          [](const Store& self, nb::handle step, nb::handle fields, int64_t stream,
             const MaybeVector<double>& priority) {
            StepValues values(step, fields, StepValues::schema_of(self), false);
            const AddOptions options = values.consecutive(stream, per_step("priority", priority, values));
            return without_gil([&] { return self.add(values.values(), options); });
          },
          "step"_a.none(), "fields"_a, "stream"_a, "priority"_a.none())
      .def(
          "add_batch",
          [](const Store& self, nb::handle steps, nb::handle fields, const MaybeVector<int64_t>& streams,
             const MaybeVector<bool>& skip, const MaybeVector<double>& priority) {
            const StepValues values(steps, fields, StepValues::schema_of(self), true);
            const AddBatchOptions options{per_step("streams", streams, values),
                                          per_step("skip", skip, values),
                                          per_step("priority", priority, values)};
            return to_python(without_gil([&] { return self.add_batch(values.values(), options); }));
          },
          "steps"_a.none(), "fields"_a, "streams"_a.none(), "skip"_a.none(), "priority"_a.none())
      .def(
          "extend",
          [](const Store& self, nb::handle steps, nb::handle fields, std::optional<int64_t> stream,
             const MaybeVector<double>& priority) {
            StepValues values(steps, fields, StepValues::schema_of(self), true);
            const AddOptions options = values.consecutive(stream, per_step("priority", priority, values));
            return to_python(without_gil([&] { return self.extend(values.values(), options); }));
          },
          "steps"_a.none(), "fields"_a, "stream"_a.none(), "priority"_a.none())
      .def("end_episode", &Store::end_episode, "stream"_a.none(), Released())
      .def("add_field", &Store::add_field, Released())
      .def("flush", &Store::flush, Released());
}

void bind_queries(nb::class_<Store, Readable>& store) {
  store
      .def("priorities",
           [](const Store& self, const Vector<int64_t>& ids) {
             return without_gil([&] { return self.priorities(span_of(ids)); });
           })
      .def("wait", &Store::wait, "min_size"_a, "timeout"_a.none(), Released())
      .def("stats", [](const Store& self) {
        const Stats stats = without_gil([&] { return self.stats(); });
        return nb::module_::import_("builtins")
            .attr("dict")("steps"_a = stats.steps, "added"_a = stats.added, "episodes"_a = stats.episodes,
                          "raw_bytes"_a = stats.raw_bytes, "live_bytes"_a = stats.live_bytes,
                          "disk_bytes"_a = stats.disk_bytes, "memory_bytes"_a = stats.memory_bytes,
                          "cache_hit_rate"_a = stats.cache_hit_rate, "wait_seconds"_a = stats.wait_seconds,
                          "total_mass"_a = stats.total_mass, "least_mass"_a = stats.least_mass);
      });
}

void bind_versions(nb::class_<Store, Readable>& store) {
  store
      .def(
          "checkpoint",
          [](const Store& self, const Text& name, const std::optional<nb::bytes>& state, bool replace) {
            std::optional<std::span<const std::byte>> bytes;
            if (state) bytes = std::as_bytes(std::span(state->c_str(), state->size()));
            return without_gil([&] { return self.checkpoint(name, bytes, replace); });
          },
          "name"_a.none(), "state"_a.none(), "replace"_a)
      .def("state",
           [](const Store& self, const Checkpoint& checkpoint) {
             nb::bytes state(static_cast<const void*>(nullptr), checkpoint.state_bytes);
             const auto out =
                 std::as_writable_bytes(std::span(const_cast<char*>(state.c_str()), state.size()));
             without_gil([&] { self.state(checkpoint, out); });
             return state;
           })
      .def("restore", &Store::restore, "name"_a.none(), "cut"_a, Released())
      .def("checkpoints", &Store::checkpoints, Released())
      .def("drop_checkpoint", &Store::drop_checkpoint, Released())
      .def("clear", &Store::clear, Released())
      .def("resize", &Store::resize, Released());
}

void bind_adapters(nb::class_<Store, Readable>& store) {
  store
      .def(
          "episode_steps",
          [](const Store& self, const Vector<int64_t>& ids, const Vector<double>& fractions,
             std::string_view strategy, bool as_if_cut) {
            const Goal goal = strategy == "final"     ? Goal::final
                              : strategy == "episode" ? Goal::episode
                                                      : Goal::future;
            return to_python(without_gil(
                [&] { return episode_steps(self, span_of(ids), span_of(fractions), goal, as_if_cut); }));
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg() = false)
      .def(
          "masses",
          [](const Store& self) {
            const Masses found = self.source()->masses({});
            return std::tuple(found.steps, found.total, found.least, found.largest_priority);
          },
          Released())
      .def("stream_tails", stream_tails, Released())
      .def("store_id", store_id, Released())
      .def("added", steps_ever_added, Released())
      .def(
          "extent",
          [](const Store& self) {
            const auto [capacity, steps, newest_id, added] = extent_of(self);
            return std::tuple(capacity, steps, newest_id, added);
          },
          Released())
      .def("update_mark", update_mark, Released())
      .def("raise_largest_priority", raise_largest_priority, Released());
}

}  // namespace

void bind_store(nb::module_& module) {
  bind_records(module);
  bind_readable(module);
  nb::class_<Store, Readable> store(module, "Store");
  bind_adding(store);
  bind_episode_reads(store);
  bind_queries(store);
  bind_versions(store);
  bind_adapters(store);
  bind_views(module, store);
  store.def("fields", &Store::fields, Released())
      .def("capacity", &Store::capacity, Released())
      .def("metadata", &Store::metadata, Released())
      .def("set_metadata", &Store::set_metadata, Released())
      .def("closed", &Store::closed)
      .def("close", &Store::close, Released())
      .def("path",
           [](const Store& self) { return nb::bytes(self.path().c_str(), self.path().native().size()); })
      .def(
          "worker_settings",
          [](const Store& self) {
            Options options = self.options_for_worker();
            return std::pair(options.seed, std::move(options.fields));
          },
          Released());
  module.def("open", open_store);
  module.attr("MAX_METADATA_BYTES") = kMaxMetadataBytes;
  module.attr("MAX_METADATA_DEPTH") = kMaxMetadataDepth;
}

}  // namespace replaydb::python
