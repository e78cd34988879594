// Binds the reads by position, id and episode.
#include "bindings.h"
#include "sampling/fixed_steps.h"

namespace replaydb::python {
namespace {

// The arguments that all these reads take.
struct Reading {
  FieldNames fields;
  Offsets offsets;
  ReadOptions options;
};

using Pictures = nb::ndarray<const uint8_t, nb::ndim<4>, nb::c_contig, nb::device::cpu>;

// Turns [n, height, width, channels] into [n, channels, height, width], which NumPy and torch do slowly. The
// result comes from the handle's pool, as a batch's arrays do.
Array channels_first(const Readable& source, const Pictures& pictures) {
  const int64_t* sides = pictures.shape_ptr();
  Array planes = first_store(*source.source())
                     ->resources.budget->arrays()
                     .make(DType::uint8, {sides[0], sides[3], sides[1], sides[2]});
  const size_t pixels = sides[1] * sides[2];
  for (size_t at = 0; at < pictures.size(); at += pixels * sides[3]) {
    kernels().split_planes(reinterpret_cast<const std::byte*>(pictures.data() + at), planes.data.get() + at,
                           pixels, pixels, sides[3], 1);
  }
  return planes;
}

}  // namespace

void bind_readable(nb::module_& module) {
  using namespace nb::literals;

  nb::class_<Reading>(module, "Reading")
      .def(
          "__init__",
          [](Reading* self, const FieldNames& fields, const NamedOffsets& offsets,
             std::optional<int64_t> n_step, std::optional<double> gamma, const NamedSizes& resize) {
            new (self) Reading{fields, offsets_of(offsets), {n_step, gamma, resize_of(resize)}};
          },
          "fields"_a.none(), "offsets"_a.none(), "n_step"_a.none(), "gamma"_a.none(), "resize"_a.none());

  nb::class_<Readable, Sampler>(module, "Readable")
      .def("at",
           [](const Readable& self, const Vector<int64_t>& positions, const Reading& how) {
             return to_python(without_gil(
                 [&] { return self.at(span_of(positions), how.fields, how.offsets, how.options); }));
           })
      .def("slice",
           [](const Readable& self, int64_t start, int64_t stop, int64_t step, const Reading& how) {
             return to_python(without_gil(
                 [&] { return self.slice(start, stop, step, how.fields, how.offsets, how.options); }));
           })
      .def("get",
           [](const Readable& self, const Vector<int64_t>& ids, const Reading& how) {
             return to_python(
                 without_gil([&] { return self.get(span_of(ids), how.fields, how.offsets, how.options); }));
           })
      .def("get_sequences",
           [](const Readable& self, const Vector<int64_t>& ids, int64_t length, bool across,
              const Reading& how) {
             return to_python(without_gil([&] {
               return self.get_sequences(span_of(ids), length, across, how.fields, how.options.resize);
             }));
           })
      .def("channels_first",
           [](const Readable& self, const Pictures& pictures) {
             return to_python(without_gil([&] { return channels_first(self, pictures); }));
           })
      .def(
          "fixed_steps", [](const Readable& self) { return FixedStoreSteps::of(self.source(), UINT64_MAX); },
          Released())
      .def("decode_fixed_steps", [](const Readable& self, const nb::bytes& encoded) {
        const ByteSpan bytes(static_cast<const std::byte*>(encoded.data()), encoded.size());
        return without_gil([&] { return FixedStoreSteps::decode(self.source(), bytes); });
      });

  nb::class_<FixedStoreSteps>(module, "FixedSteps")
      .def("size", &FixedStoreSteps::size)
      .def("at",
           [](const FixedStoreSteps& self, const Vector<int64_t>& positions, const Reading& how) {
             return to_python(without_gil([&] {
               return self.at(span_of(positions), Request::read(how.fields, how.offsets, how.options));
             }));
           })
      .def("encode", [](const FixedStoreSteps& self) {
        const Bytes bytes = without_gil([&] { return self.encode(); });
        return nb::bytes(bytes.data(), bytes.size());
      });
}

void bind_episode_reads(nb::class_<Store, Readable>& store) {
  store
      .def("read",
           [](const Store& self, const Episode& episode, const Reading& how) {
             return to_python(
                 without_gil([&] { return self.read(episode, how.fields, how.offsets, how.options); }));
           })
      .def("episode_ids", [](const Store& self, const Episode& episode) {
        return to_python(without_gil([&] { return self.episode_ids(episode); }));
      });
}

}  // namespace replaydb::python
