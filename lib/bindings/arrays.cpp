// Batches to NumPy arrays, and steps' values back. NumPy's C API is several times quicker here than the
// buffer protocol or DLPack, which decides the cost of small steps.
#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include "bindings.h"

#include <numpy/arrayobject.h>

#include <complex>
#include <deque>

#include "base/fail.h"
#include "schema/names.h"

namespace replaydb::python {
namespace {

constexpr std::array kNumpyTypes = {NPY_BOOL,    NPY_INT8,    NPY_INT16,     NPY_INT32,     NPY_INT64,
                                    NPY_UINT8,   NPY_UINT16,  NPY_UINT32,    NPY_UINT64,    NPY_HALF,
                                    NPY_FLOAT32, NPY_FLOAT64, NPY_COMPLEX64, NPY_COMPLEX128};

void need_numpy() {
  if (PyArray_API == nullptr && _import_array() < 0) throw nb::python_error();
}

std::optional<DType> dtype_of_numpy(int type) {
  if (type == NPY_LONGLONG) return DType::int64;
  if (type == NPY_ULONGLONG) return DType::uint64;
  const auto* found = std::ranges::find(kNumpyTypes, type);
  return found == kNumpyTypes.end() ? std::nullopt
                                    : std::optional(static_cast<DType>(found - kNumpyTypes.begin()));
}

// Looked up once, and never released.
struct Imported {
  const char* module;
  const char* name;
  nb::handle object{};

  nb::handle operator*() {
    if (!object) object = nb::object(nb::module_::import_(module).attr(name)).release();
    return object;
  }
};

Imported batch_class{"replaydb._batch", "Batch"};
Imported mapping_class{"collections.abc", "Mapping"};
Imported convert_value{"replaydb._values", "convert"};

nb::str text_of(std::string_view text) { return nb::str(text.data(), text.size()); }

void set_nested(nb::handle dict, std::string_view name, const nb::object& value) {
  if (name.find_first_of(".\\") == std::string_view::npos) {
    if (PyDict_SetItem(dict.ptr(), text_of(name).ptr(), value.ptr()) != 0) throw nb::python_error();
    return;
  }
  const std::vector<std::string> parts = split_name(name);
  for (size_t i = 0; i + 1 < parts.size(); ++i) {
    dict = PyDict_SetDefault(dict.ptr(), text_of(parts[i]).ptr(), nb::dict().ptr());
    if (!dict) throw nb::python_error();
  }
  dict[text_of(parts.back())] = value;
}

// Shaped like the reward: the first one, or else the one that is called so.
nb::object discount_of(const std::vector<Column>& columns) {
  const auto named = std::ranges::find_if(
      columns, [](const Column& column) { return conventional_role(root_of(column.name)) == Role::reward; });
  const Column& first = named != columns.end() ? *named : columns[0];
  const std::string_view root = root_of(first.name);
  if (root.size() == first.name.size() && (named != columns.end() || columns.size() == 1))
    return to_python(first.values);
  const bool one_root = named != columns.end() || std::ranges::all_of(columns, [&](const Column& column) {
                          return root_of(column.name) == root;
                        });
  nb::dict nested;
  for (const Column& column : columns) {
    if (!one_root) set_nested(nested, column.name, to_python(column.values));
    if (one_root && root_of(column.name) == root)
      set_nested(nested, column.name.substr(root.size() + 1), to_python(column.values));
  }
  return nested;
}

}  // namespace

nb::object to_python(const Array& array) {
  need_numpy();
  nb::object result =
      nb::steal(PyArray_SimpleNewFromData(static_cast<int>(array.shape.size()), array.shape.data(),
                                          kNumpyTypes[static_cast<size_t>(array.dtype)], array.data.get()));
  if (!result) throw nb::python_error();
  using Owner = std::shared_ptr<std::byte>;
  PyObject* owner = PyCapsule_New(new Owner(array.data), nullptr, [](PyObject* capsule) {
    delete static_cast<Owner*>(PyCapsule_GetPointer(capsule, nullptr));
  });
  if (owner == nullptr || PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(result.ptr()), owner) != 0)
    throw nb::python_error();
  return result;
}

nb::object to_python(const Batch& batch) {
  nb::object result = (*batch_class)();
  for (const Column& column : batch.columns) set_nested(result, column.name, to_python(column.values));
  for (const auto& [name, member] :
       {std::pair("lengths", &Column::lengths), std::pair("present", &Column::present)}) {
    if (std::ranges::none_of(batch.columns,
                             [wanted = member](const Column& column) { return bool(column.*wanted); }))
      continue;
    nb::dict by_name;
    for (const Column& column : batch.columns) {
      if (column.*member) by_name[text_of(plain_name(column.name))] = to_python(column.*member);
    }
    nb::setattr(result, name, by_name);
  }
  static const std::array members = {std::pair(PyUnicode_InternFromString("ids"), &Batch::ids),
                                     std::pair(PyUnicode_InternFromString("weights"), &Batch::weights),
                                     std::pair(PyUnicode_InternFromString("mask"), &Batch::mask),
                                     std::pair(PyUnicode_InternFromString("is_first"), &Batch::is_first),
                                     std::pair(PyUnicode_InternFromString("source"), &Batch::source)};
  for (const auto& [name, member] : members) {
    if (batch.*member) nb::setattr(result, nb::handle(name), to_python(batch.*member));
  }
  static PyObject* const discount = PyUnicode_InternFromString("discount");
  if (!batch.discount.empty()) nb::setattr(result, nb::handle(discount), discount_of(batch.discount));
  return result;
}

struct StepValues::Storage {
  // What one Value borrows. Another thread may reshape an array while the GIL is released.
  struct Held {
    std::string name;
    nb::object owner;
    nb::object lengths;
    nb::object present;
    std::array<int64_t, 2 * (kMaxAxes + 1)> axes;
    alignas(16) std::array<std::byte, 16> scalar;

    void set_name(const std::string& prefix, std::string_view key) {
      const auto is_escaped = [](char c) { return c == '.' || c == '\\'; };
      // The last step mostly had the same field here.
      if (prefix.empty() && name == key && std::ranges::none_of(key, is_escaped)) return;
      name = prefix;
      for (const char c : key) {
        if (is_escaped(c)) name += '\\';
        name += c;
      }
    }

    void release() {
      owner.reset();
      lengths.reset();
      present.reset();
    }
  };

  std::vector<std::unique_ptr<Held>> held;  // kept between calls
  std::vector<Value> values;
  bool several = false;
  nb::handle batch;

  // Guarded by the GIL.
  static std::vector<std::unique_ptr<Storage>>& spare() {
    static auto* storages = new std::vector<std::unique_ptr<Storage>>;
    return *storages;
  }

  void release() {
    for (size_t i = 0; i < values.size(); ++i) held[i]->release();
    values.clear();
  }

  void walk(nb::handle mapping, const std::string& prefix, size_t depth) {
    if (depth >= kMaxNesting)
      fail<SchemaError>("field {}: nesting may be {} levels deep", quote(prefix), kMaxNesting);
    const nb::object dict =
        PyDict_CheckExact(mapping.ptr())
            ? nb::borrow(mapping)
            : nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(mapping.attr("items")());
    PyObject* key = nullptr;
    PyObject* item = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(dict.ptr(), &position, &key, &item) != 0;) {
      if (!PyUnicode_Check(key)) {
        throw nb::type_error(fmt::format("a field's name must be a string, got {} in {}",
                                         nb::repr(key).c_str(), prefix.empty() ? "the step" : quote(prefix))
                                 .c_str());
      }
      Py_ssize_t size = 0;
      const char* text = PyUnicode_AsUTF8AndSize(key, &size);
      if (text == nullptr) throw nb::python_error();
      if (item == Py_None) continue;
      if (values.size() >= kMaxFields) fail<SchemaError>("a step may have {} fields", kMaxFields);
      if (held.size() == values.size()) held.push_back(std::make_unique<Held>());
      Held& slot = *held[values.size()];
      slot.set_name(prefix, std::string_view(text, size));
      add(slot, nb::borrow(item), depth);
    }
  }

  void add(Held& slot, const nb::object& item, size_t depth) {
    Value value{.name = slot.name};
    if (!read_python_scalar(slot, item, value) && !read_array(slot, item, value) &&
        !read_numpy_scalar(slot, item, value)) {
      if (PyDict_Check(item.ptr()) || nb::isinstance(item, *mapping_class))
        return walk(item, slot.name + ".", depth + 1);
      const nb::object converted = (*convert_value)(text_of(plain_name(slot.name)), item, several);
      if (!read_array(slot, converted[0], value))
        fail<SchemaError>("field {}: its dtype cannot be stored", quote(slot.name));
      value.untyped = nb::cast<bool>(converted[1]);
      slot.lengths = converted[2];
      slot.present = converted[3];
    } else if (batch) {
      slot.lengths = batch.attr("lengths").attr("get")(text_of(plain_name(slot.name)));
      slot.present = batch.attr("present").attr("get")(text_of(plain_name(slot.name)));
    }
    values.push_back(value);
    if (!several && slot.present && !slot.present.is_none() && !nb::bool_(slot.present)) {
      slot.release();
      values.pop_back();
    } else if (several) {
      values.back().lengths = per_step<int64_t>(slot.lengths, value);
      values.back().present = per_step<bool>(slot.present, value);
    }
  }

  template <class T>
  static const T* per_step(const nb::object& array, const Value& value) {
    if (!array || array.is_none()) return nullptr;
    Vector<T> vector;
    if (!nb::try_cast(array, vector, false) || value.shape.empty() ||
        std::cmp_not_equal(vector.size(), value.shape[0])) {
      fail<SchemaError>("field {}: the batch's lengths and present must have one entry a step",
                        quote(value.name));
    }
    return vector.data();
  }

  static bool read_array(Held& slot, const nb::object& item, Value& value) {
    if (!PyArray_Check(item.ptr())) return false;
    auto* array = reinterpret_cast<PyArrayObject*>(item.ptr());
    const auto dtype = dtype_of_numpy(PyArray_TYPE(array));
    if (!dtype || PyArray_ISBYTESWAPPED(array)) return false;
    const size_t rank = PyArray_NDIM(array);
    if (rank > kMaxAxes + 1)
      fail<SchemaError>("field {}: at most {} axes are allowed", quote(slot.name), kMaxAxes);
    std::copy_n(PyArray_DIMS(array), rank, slot.axes.begin());
    value.shape = std::span(slot.axes).first(rank);
    if (!PyArray_IS_C_CONTIGUOUS(array)) {
      std::copy_n(PyArray_STRIDES(array), rank, &slot.axes[rank]);
      value.strides = std::span(slot.axes).subspan(rank, rank);
    }
    value.dtype = *dtype;
    value.data = PyArray_DATA(array);
    slot.owner = item;
    return true;
  }

  static bool read_python_scalar(Held& slot, const nb::object& item, Value& value) {
    const auto set = [&](auto number) {
      std::memcpy(slot.scalar.data(), &number, sizeof number);
      value.data = slot.scalar.data();
      value.dtype = dtype_of<decltype(number)>();
      return value.untyped = true;
    };
    if (PyBool_Check(item.ptr())) return set(item.ptr() == Py_True);
    if (PyFloat_CheckExact(item.ptr())) return set(PyFloat_AS_DOUBLE(item.ptr()));
    if (!PyLong_CheckExact(item.ptr())) return false;
    int overflow = 0;
    const int64_t number = PyLong_AsLongLongAndOverflow(item.ptr(), &overflow);
    return overflow == 0 && set(number);
  }

  static bool read_numpy_scalar(Held& slot, const nb::object& item, Value& value) {
    if (!PyArray_IsScalar(item.ptr(), Number) && !PyArray_IsScalar(item.ptr(), Bool)) return false;
    const nb::object descriptor = nb::steal(reinterpret_cast<PyObject*>(PyArray_DescrFromScalar(item.ptr())));
    if (!descriptor) throw nb::python_error();
    const auto dtype = dtype_of_numpy(reinterpret_cast<PyArray_Descr*>(descriptor.ptr())->type_num);
    if (!dtype) return false;
    PyArray_ScalarAsCtype(item.ptr(), slot.scalar.data());
    value.data = slot.scalar.data();
    value.dtype = *dtype;
    return true;
  }
};

StepValues::StepValues(nb::handle step, nb::handle fields, bool several) {
  need_numpy();
  auto& spare = Storage::spare();
  if (spare.empty()) spare.push_back(std::make_unique<Storage>());
  storage_ = std::move(spare.back());
  spare.pop_back();
  storage_->several = several;
  if (!step.is_none()) {
    const bool plain = PyDict_CheckExact(step.ptr());
    if (!plain && !nb::isinstance(step, *mapping_class)) {
      throw nb::type_error(
          fmt::format("a step must be a dict of fields, got a {}", nb::inst_name(step).c_str()).c_str());
    }
    storage_->batch = !plain && nb::isinstance(step, *batch_class) ? step : nb::handle();
    storage_->walk(step, "", 0);
  }
  storage_->batch = nb::handle();
  if (nb::len(fields) > 0) storage_->walk(fields, "", 0);
}

StepValues::~StepValues() {
  storage_->release();
  Storage::spare().push_back(std::move(storage_));
}

std::span<const Value> StepValues::values() const { return storage_->values; }

}  // namespace replaydb::python
