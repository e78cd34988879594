#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cxxabi.h>
#include <unistd.h>

#include "replaydb/replaydb.h"

namespace replaydb::python {

namespace nb = nanobind;

template <class T>
using Vector = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <class T>
std::span<const T> span_of(const Vector<T>& vector) {
  return {vector.data(), vector.size()};
}

template <class T>
std::span<const T> span_of(const std::optional<Vector<T>>& vector) {
  return vector ? span_of(*vector) : std::span<const T>();
}

inline std::filesystem::path path_of(const nb::bytes& path) { return std::string(path.c_str(), path.size()); }

// While the interpreter exits, Python ends a daemon thread that asks for the GIL by unwinding it, which would
// abort inside a destructor. Such a thread sleeps here instead.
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

// The leaves of a step's dicts, borrowed for one call.
class StepValues {
 public:
  StepValues(nb::handle step, nb::handle fields, bool several);
  ~StepValues();
  StepValues(const StepValues&) = delete;
  StepValues& operator=(const StepValues&) = delete;

  [[nodiscard]] std::span<const Value> values() const;

 private:
  struct Storage;
  std::unique_ptr<Storage> storage_;
};

void bind_sampler(nb::module_& module);
void bind_store(nb::module_& module);
void bind_maintenance(nb::module_& module);

}  // namespace replaydb::python
