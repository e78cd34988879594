#include "api/handle.h"
#include "base/warn.h"
#include "bindings.h"
#include "platform/platform.h"
#include "write/all_writers.h"

namespace replaydb::python {
namespace {

// Paths need not be UTF-8.
nb::object decode_message(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

void raise(PyObject* type, const std::exception& error) {
  if (const nb::object text = decode_message(error.what())) PyErr_SetObject(type, text.ptr());
}

void warn_caller(const std::string& text) {
  const nb::gil_scoped_acquire gil;
  nb::module_::import_("replaydb._warning").attr("warn_caller")(decode_message(text));
}

template <class E>
bool raise_as(const Error* error, const char* name) {
  if (dynamic_cast<const E*>(error) == nullptr) return false;
  raise(nb::object(nb::module_::import_("replaydb.errors").attr(name)).ptr(), *error);
  return true;
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    raise_as<NotFoundError>(&error, "NotFoundError") || raise_as<ExistsError>(&error, "ExistsError") ||
        raise_as<SchemaError>(&error, "SchemaError") || raise_as<EmptyError>(&error, "EmptyError") ||
        raise_as<BusyError>(&error, "BusyError") || raise_as<ReadOnlyError>(&error, "ReadOnlyError") ||
        raise_as<CorruptError>(&error, "CorruptError") || raise_as<FormatError>(&error, "FormatError") ||
        raise_as<TimeoutError>(&error, "TimeoutError") || raise_as<DiskFullError>(&error, "DiskFullError") ||
        raise_as<IoError>(&error, "IoError") || raise_as<Error>(&error, "Error");
  } catch (const std::invalid_argument& error) {
    raise(PyExc_ValueError, error);
  }
}

// Python handles signals in the main thread only.
void check_signals() {
  if (!platform::is_main_thread() || Py_IsInitialized() == 0) return;
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace
}  // namespace replaydb::python

NB_MODULE(_core, module) {
  using namespace replaydb;
  using namespace replaydb::python;
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  set_interrupt_check(check_signals);
  set_warning_handler(warn_caller);
  module.def("version", version);
  module.def("parse_size", parse_size);
  module.def("parse_count", parse_count);
  module.def("parse_capacity", parse_capacity);
  module.def("parse_duration", parse_duration);
  module.def("flush_all", flush_all, Released());
  module.def("flush_at_exit", flush_at_exit, Released());
  module.def("fail_at_exit", Handle::fail_at_exit);
  bind_sampler(module);
  bind_store(module);
  bind_maintenance(module);
  bind_remote(module);
}
