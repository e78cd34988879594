#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cxxabi.h>
#include <unistd.h>

#include <algorithm>

#include "base/fail.h"
#include "replaydb/replaydb.h"
#include "schema/schema.h"

// Helpers that the files of the Python extension share. The caller holds the GIL, unless it is inside
// WithoutGil.
namespace replaydb::python {

namespace nb = nanobind;

template <class T>
using Vector = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
template <class T>
using MaybeVector = std::optional<Vector<T>>;

template <class T>
std::span<const T> span_of(const Vector<T>& vector) {
  return {vector.data(), vector.size()};
}

template <class T>
std::span<const T> span_of(const std::optional<Vector<T>>& vector) {
  return vector ? span_of(*vector) : std::span<const T>();
}

inline std::filesystem::path path_of(const nb::bytes& path) { return std::string(path.c_str(), path.size()); }

// Releases the GIL for a scope. While the interpreter exits, Python ends a daemon thread that asks for the
// GIL by unwinding its stack, which would abort inside a destructor. Such a thread sleeps here instead.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (abi::__forced_unwind&) {
      for (;;) pause();
    }
  }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

using Released = nb::call_guard<WithoutGil>;

auto without_gil(auto&& body) {
  const WithoutGil released;
  return body();
}

nb::object to_python(const Array& array);
nb::object to_python(const Batch& batch);
nb::object to_python(std::vector<int64_t> numbers);
// These convert between str and UTF-8. Any str survives the round trip, even a str with lone surrogates.
nb::bytes encode_text(nb::handle text);
nb::object decode_text(std::string_view bytes);

// An attribute of a Python module, which is looked up on first use and never released.
struct Imported {
  const char* module;
  const char* name;
  nb::handle object{};

  nb::handle operator*() {
    if (!object) object = nb::object(nb::module_::import_(module).attr(name)).release();
    return object;
  }
};
inline Imported batch_class{"replaydb._batch", "Batch"};

inline nb::str text_of(std::string_view text) { return nb::str(text.data(), text.size()); }

using NamedOffsets = std::optional<std::vector<std::pair<std::string, std::vector<int64_t>>>>;
Offsets offsets_of(const NamedOffsets& named);
using NamedSizes = std::optional<std::vector<std::pair<std::string, std::array<int64_t, 2>>>>;
Resize resize_of(const NamedSizes& named);

// Flattens a step's nested dicts into Values, which borrow Python's arrays for one call. Construct and
// destroy it with the GIL held.
class StepValues {
 public:
  // Supplies the store's schema, or null if there is none. It is called only if a value is a list, since the
  // stored fields tell how to read a list.
  using SchemaOf = std::function<SchemaRef()>;
  static SchemaOf schema_of(const Sampler& sampler);

  // `several` says that the values have a leading axis of steps. Only an update passes `id_shape`.
  StepValues(nb::handle step, nb::handle fields, const SchemaOf& schema, bool several,
             std::optional<Shape> id_shape = {});
  ~StepValues();
  StepValues(const StepValues&) = delete;
  StepValues& operator=(const StepValues&) = delete;

  [[nodiscard]] std::span<const Value> values() const;
  // Returns the options for adding consecutive steps. If the steps are a Batch that was read, the options
  // keep its episodes and streams. The result borrows from this object.
  [[nodiscard]] AddOptions consecutive(std::optional<int64_t> stream, std::span<const double> priorities);

 private:
  struct Storage;
  std::unique_ptr<Storage> storage_;
};

// Refuses an empty list unless there are no steps, since the library would take it for "not given".
template <class T>
std::span<const T> per_step(const char* name, const MaybeVector<T>& vector, const StepValues& steps) {
  const bool no_steps =
      !steps.values().empty() && !steps.values()[0].shape.empty() && steps.values()[0].shape[0] == 0;
  require(!vector || vector->size() > 0 || no_steps, "{} is empty; it needs an entry for each step", name);
  return span_of(vector);
}

void bind_sampler(nb::module_& module);
void bind_readable(nb::module_& module);
void bind_episode_reads(nb::class_<Store, Readable>& store);
void bind_store(nb::module_& module);
void bind_views(nb::module_& module, nb::class_<Store, Readable>& store);
void bind_maintenance(nb::module_& module);
void bind_remote(nb::module_& module);

}  // namespace replaydb::python
