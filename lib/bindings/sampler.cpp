#include "bindings.h"

namespace replaydb::python {

void bind_sampler(nb::module_& module) {
  using Seed = std::optional<uint64_t>;
  using namespace nb::literals;

  nb::class_<Batches>(module, "Batches")
      .def("next", [](Batches& batches) { return to_python(without_gil([&] { return batches.next(); })); })
      .def("close", &Batches::close, Released());

  nb::class_<Sampler>(module, "Sampler")
      .def("size", &Sampler::size, Released())
      .def(
          "sample",
          [](const Sampler& self, int64_t n, int64_t n_step, double gamma, double beta,
             const FieldNames& fields, Seed seed) {
            return to_python(
                without_gil([&] { return self.sample(n, {n_step, gamma, beta, fields, seed}); }));
          },
          "n"_a, "n_step"_a, "gamma"_a, "beta"_a, "fields"_a.none(), "seed"_a.none())
      .def(
          "sample_sequences",
          [](const Sampler& self, int64_t n, int64_t length, bool across, bool pad, double beta,
             const FieldNames& fields, Seed seed) {
            return to_python(without_gil(
                [&] { return self.sample_sequences(n, length, {across, pad, beta, fields, seed}); }));
          },
          "n"_a, "length"_a, "across_episodes"_a, "pad"_a, "beta"_a, "fields"_a.none(), "seed"_a.none())
      .def("update_priorities",
           [](const Sampler& self, const Vector<int64_t>& ids, const Vector<double>& priorities) {
             return without_gil([&] { return self.update_priorities(span_of(ids), span_of(priorities)); });
           })
      .def(
          "batches",
          [](const Sampler& self, int64_t n, int64_t prefetch, std::optional<int64_t> length, int64_t n_step,
             double gamma, bool across, bool pad, double beta, const FieldNames& fields, Seed seed) {
            return self.batches(
                n,
                {prefetch, {n_step, gamma, beta, fields, seed}, length, {across, pad, beta, fields, seed}});
          },
          "n"_a, "prefetch"_a, "length"_a.none(), "n_step"_a, "gamma"_a, "across_episodes"_a, "pad"_a,
          "beta"_a, "fields"_a.none(), "seed"_a.none(), Released());

  module.def(
      "mix",
      [](const std::vector<std::tuple<std::string, const Sampler*, double>>& listed) {
        std::vector<MixSource> sources;
        sources.reserve(listed.size());
        for (const auto& [name, sampler, share] : listed) sources.push_back({name, *sampler, share});
        return mix(std::move(sources));
      },
      Released());
}

}  // namespace replaydb::python
