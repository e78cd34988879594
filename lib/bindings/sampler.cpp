#include "bindings.h"

namespace replaydb::python {

Offsets offsets_of(const NamedOffsets& named) {
  Offsets offsets;
  for (size_t i = 0; named && i < named->size(); ++i)
    offsets.push_back({(*named)[i].first, (*named)[i].second});
  return offsets;
}

Resize resize_of(const NamedSizes& named) {
  Resize resize;
  for (size_t i = 0; named && i < named->size(); ++i)
    resize.push_back({(*named)[i].first, (*named)[i].second});
  return resize;
}

void bind_sampler(nb::module_& module) {
  using Seed = std::optional<uint64_t>;
  using Count = std::optional<int64_t>;
  using namespace nb::literals;

  nb::class_<Batches>(module, "Batches")
      .def("next", [](Batches& batches) { return to_python(without_gil([&] { return batches.next(); })); })
      .def("close", &Batches::close, Released());

  nb::class_<Epoch>(module, "Epoch")
      .def("next",
           [](Epoch& epoch) {
             const auto batch = without_gil([&] { return epoch.next(); });
             return batch ? to_python(*batch) : nb::none();
           })
      .def("size", &Epoch::size)
      .def("close", &Epoch::close, Released());

  nb::class_<EpochOptions>(module, "Options")
      .def(
          "__init__",
          [](EpochOptions* self, int64_t prefetch, std::optional<int64_t> length, int64_t n_step,
             double gamma, bool across, bool pad, double beta, const FieldNames& fields, Seed seed,
             const NamedOffsets& offsets, const NamedSizes& resize, Count last, bool replace) {
            new (self) EpochOptions{
                {prefetch,
                 {n_step, gamma, beta, fields, seed, offsets_of(offsets), resize_of(resize), last, replace},
                 length,
                 {across, pad, beta, fields, seed, resize_of(resize), last}}};
          },
          "prefetch"_a, "length"_a.none(), "n_step"_a, "gamma"_a, "across_episodes"_a, "pad"_a, "beta"_a,
          "fields"_a.none(), "seed"_a.none(), "offsets"_a.none(), "resize"_a.none(), "last"_a.none(),
          "replace"_a)
      .def_rw("shuffle", &EpochOptions::shuffle)
      .def_rw("rank", &EpochOptions::rank)
      .def_rw("world_size", &EpochOptions::world_size)
      .def_rw("start", &EpochOptions::start)
      .def_rw("drop_last", &EpochOptions::drop_last);

  nb::class_<Sampler>(module, "Sampler")
      .def("size", &Sampler::size, Released())
      .def(
          "sample",
          [](const Sampler& self, int64_t n, int64_t n_step, double gamma, double beta,
             const FieldNames& fields, Seed seed, const NamedOffsets& offsets, const NamedSizes& resize,
             Count last, bool replace) {
            return to_python(without_gil([&] {
              return self.sample(n, {n_step, gamma, beta, fields, seed, offsets_of(offsets),
                                     resize_of(resize), last, replace});
            }));
          },
          "n"_a, "n_step"_a, "gamma"_a, "beta"_a, "fields"_a.none(), "seed"_a.none(), "offsets"_a.none(),
          "resize"_a.none(), "last"_a.none(), "replace"_a)
      .def(
          "sample_sequences",
          [](const Sampler& self, int64_t n, int64_t length, bool across, bool pad, double beta,
             const FieldNames& fields, Seed seed, const NamedSizes& resize, Count last) {
            return to_python(without_gil([&] {
              return self.sample_sequences(n, length,
                                           {across, pad, beta, fields, seed, resize_of(resize), last});
            }));
          },
          "n"_a, "length"_a, "across_episodes"_a, "pad"_a, "beta"_a, "fields"_a.none(), "seed"_a.none(),
          "resize"_a.none(), "last"_a.none())
      .def("update_priorities",
           [](const Sampler& self, const Vector<int64_t>& ids, const Vector<double>& priorities) {
             return without_gil([&] { return self.update_priorities(span_of(ids), span_of(priorities)); });
           })
      .def(
          "update",
          [](const Sampler& self, const Vector<int64_t>& ids, const Shape& id_shape, nb::handle values,
             nb::handle fields) {
            const StepValues steps(values, fields, StepValues::schema_of(self), !id_shape.empty(), id_shape);
            return without_gil([&] { return self.update(span_of(ids), steps.values(), id_shape); });
          },
          "ids"_a, "id_shape"_a, "values"_a.none(), "fields"_a)
      .def(
          "batches",
          [](const Sampler& self, int64_t n, const EpochOptions& options) {
            return self.batches(n, options);
          },
          Released())
      .def("epoch", &Sampler::epoch, Released())
      .def(
          "field_stats",
          [](const Sampler& self, const FieldNames& fields, const std::vector<double>& quantiles,
             Count max_steps) {
            nb::dict by_name;
            for (const FieldStats& stats :
                 without_gil([&] { return self.field_stats(fields, {quantiles, max_steps}); })) {
              const nb::object entry =
                  nb::module_::import_("builtins")
                      .attr("dict")("count"_a = stats.count, "mean"_a = to_python(stats.mean),
                                    "std"_a = to_python(stats.std), "min"_a = to_python(stats.min),
                                    "max"_a = to_python(stats.max));
              if (stats.quantiles) entry["quantiles"] = to_python(stats.quantiles);
              by_name[text_of(stats.name)] = entry;
            }
            return by_name;
          },
          "fields"_a.none(), "quantiles"_a, "max_steps"_a.none());

  module.def(
      "mix",
      [](const std::vector<std::tuple<std::string, const Sampler*, double>>& listed, bool has_shares) {
        std::vector<MixSource> sources;
        sources.reserve(listed.size());
        for (const auto& [name, sampler, share] : listed) sources.push_back({name, *sampler, share});
        return mix(std::move(sources), has_shares ? Shares::exact : Shares::none);
      },
      Released());
}

}  // namespace replaydb::python
