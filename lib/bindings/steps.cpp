// Converts Python's dicts to the Values of steps.
#include "base/fail.h"
#include "numpy_api.h"
#include "sampling/source.h"
#include "schema/dtype.h"
#include "schema/infer.h"
#include "schema/names.h"
#include "schema/reduce.h"

namespace replaydb::python {
namespace {

Imported mapping_class{"collections.abc", "Mapping"};
Imported to_numpy{"replaydb._arguments", "to_numpy"};
Imported convert_value{"replaydb._values", "convert"};

std::optional<DType> dtype_of_numpy(int type) {
  if (type == NPY_LONGLONG) return DType::int64;
  if (type == NPY_ULONGLONG) return DType::uint64;
  const auto* found = std::ranges::find(kNumpyTypes, type);
  return found == kNumpyTypes.end() ? std::nullopt
                                    : std::optional(static_cast<DType>(found - kNumpyTypes.begin()));
}

nb::object name_of_key(PyObject* key, const std::string& prefix) {
  if (PyUnicode_Check(key)) return nb::borrow(key);
  if ((PyLong_Check(key) && !PyBool_Check(key)) || PyArray_IsScalar(key, Integer))
    return nb::str(nb::handle(nb::steal(PyNumber_Long(key))));
  throw nb::type_error(fmt::format("a field's name must be a string or an integer, got {} in {}",
                                   nb::repr(key).c_str(), prefix.empty() ? "the step" : quote(prefix))
                           .c_str());
}

// Returns a copy of a batch's attribute as an array in C order, or null if the attribute is None.
nb::object attribute_of(nb::handle batch, const char* name) {
  const nb::object value = batch.attr(name);
  return value.is_none() ? nb::object() : (*to_numpy)(value).attr("copy")();
}

}  // namespace

struct StepValues::Storage {
  // Owns what one Value borrows. The shape is copied, since another thread may reshape an array while the GIL
  // is released.
  struct Held {
    std::string name;
    nb::object owner;
    nb::object lengths;
    nb::object present;
    nb::object starts;
    Losses losses;
    std::array<int64_t, 2 * (kMaxAxes + 1)> axes;
    alignas(16) std::array<std::byte, 16> scalar;

    void set_name(const std::string& prefix, std::string_view key) {
      const auto is_escaped = [](char c) { return c == '.' || c == '\\'; };
      // The previous step usually had the same field in this slot.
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
      starts.reset();
    }
  };

  std::vector<std::unique_ptr<Held>> held;  // kept between calls
  std::vector<Value> values;
  bool several = false;
  std::optional<size_t> ids;
  bool needs_c_order = false;
  nb::handle batch;
  const SchemaOf* schema_of = nullptr;
  std::optional<SchemaRef> schema;
  // These are set only if the step is a Batch.
  nb::object is_first;
  nb::object read_ids;
  nb::object read_streams;
  std::vector<int64_t> streams;

  // Guarded by the GIL.
  static std::vector<std::unique_ptr<Storage>>& spare() {
    static auto* storages = new std::vector<std::unique_ptr<Storage>>;
    return *storages;
  }

  void release() {
    for (size_t i = 0; i < values.size(); ++i) held[i]->release();
    values.clear();
    schema.reset();
    is_first.reset();
    read_ids.reset();
    read_streams.reset();
    streams = {};
  }

  // What the store expects of a list under that name, as replaydb._lists.Expected has it.
  nb::object expected_of(const std::string& name, nb::handle item) {
    if (!PyList_Check(item.ptr()) && !PyTuple_Check(item.ptr())) return nb::none();
    if (!schema) schema = (*schema_of)();
    if (!*schema) return nb::none();
    const Schema& stored = **schema;
    if (stored.complete()) return nb::make_tuple(stored.numbered_members(name), nb::none());
    const Field declared = declaration_of(all_declarations(stored, {}), name);
    if (!declared.shape || !is_variable(declared)) return nb::none();
    return nb::make_tuple(nb::none(), declared.shape->size());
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
      const nb::object name = name_of_key(key, prefix);
      Py_ssize_t size = 0;
      const char* text = PyUnicode_AsUTF8AndSize(name.ptr(), &size);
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
        !read_numpy_scalar(slot, item, value) && !read_text(slot, item, value)) {
      if (PyDict_Check(item.ptr()) || nb::isinstance(item, *mapping_class))
        return walk(item, slot.name + ".", depth + 1);
      const nb::object result =
          (*convert_value)(text_of(plain_name(slot.name)), item, several, expected_of(slot.name, item));
      if (PyDict_Check(result.ptr())) return walk(result, slot.name + ".", depth + 1);
      if (!read_array(slot, result[0], value))
        fail<SchemaError>("field {}: its dtype cannot be stored", quote(slot.name));
      if (nb::cast<bool>(result[1])) value.dtype = DType::text;
      value.untyped = nb::cast<bool>(result[2]);
      slot.present = result[3];
      slot.lengths = result[4];
      slot.starts = result[5];
      if (!slot.starts.is_none()) set_shape(slot, nb::cast<Shape>(result[6]), value);
    }
    if (batch) read_from_batch(slot, value);
    values.push_back(value);
    if (!several && slot.present && !slot.present.is_none() && !nb::bool_(slot.present)) {
      slot.release();
      values.pop_back();
    } else if (several) {
      values.back().lengths = per_step<int64_t>(slot.lengths, value);
      values.back().present = per_step<bool>(slot.present, value);
      values.back().starts = per_step<int64_t>(slot.starts, value);
    }
  }

  static void set_shape(Held& slot, std::span<const int64_t> shape, Value& value) {
    if (shape.size() > kMaxAxes + 1)
      fail<SchemaError>("field {}: at most {} axes are allowed", quote(slot.name), kMaxAxes);
    std::ranges::copy(shape, slot.axes.begin());
    value.shape = std::span(slot.axes).first(shape.size());
  }

  // Returns an attribute of the Batch if it has an entry for each step, and else nothing. If the user has
  // sliced the batch's values, the attribute no longer describes them.
  template <class T>
  std::span<const T> of_each_step(const nb::object& array) const {
    nb::ndarray<const T, nb::c_contig, nb::device::cpu> entries;
    if (!array || !nb::try_cast(array, entries, false) || entries.ndim() != (several ? 1 : 0)) return {};
    const auto has_other_length = [&](const Value& value) {
      return !value.shape.empty() && std::cmp_not_equal(value.shape[0], entries.size());
    };
    if (several && std::ranges::any_of(values, has_other_length)) return {};
    return {entries.data(), entries.size()};
  }

  void read_from_batch(Held& slot, Value& value) const {
    const nb::str name = text_of(slot.name);
    const nb::str plain = text_of(plain_name(slot.name));
    const auto entry = [&](const char* attribute) -> nb::object {
      const nb::object get = batch.attr(attribute).attr("get");
      return get(name, get(plain));
    };
    for (const auto& [attribute, member] :
         {std::pair("lengths", &Held::lengths), std::pair("present", &Held::present)}) {
      if (const nb::object found = entry(attribute);
          !found.is_none() && (member == &Held::present || !slot.starts || slot.starts.is_none()))
        slot.*member = (*to_numpy)(found);
    }
    if (const nb::object losses = entry("_losses"); !losses.is_none()) {
      slot.losses = {nb::cast<Shape>(losses[0]), nb::cast<bool>(losses[1]), nb::cast<bool>(losses[2])};
      value.losses = &slot.losses;
    }
  }

  template <class T>
  const T* per_step(const nb::object& array, const Value& value) const {
    if (!array || array.is_none()) return nullptr;
    nb::ndarray<const T, nb::c_contig, nb::device::cpu> entries;
    if (!nb::try_cast(array, entries, false) || value.shape.empty() ||
        (ids ? entries.size() != *ids
             : entries.ndim() != 1 || std::cmp_not_equal(entries.size(), value.shape[0]))) {
      fail<SchemaError>("field {}: expected an entry for each {}, also in a batch's lengths and present",
                        quote(value.name), ids ? "id" : "step");
    }
    return entries.data();
  }

  bool read_text(Held& slot, const nb::object& item, Value& value) const {
    if (!PyUnicode_Check(item.ptr())) return false;
    if (several && !ids)
      fail<SchemaError>("field {}: expected a text for each step, got one; pass a list", quote(slot.name));
    const nb::bytes bytes = encode_text(item);
    slot.axes[0] = static_cast<int64_t>(bytes.size());
    slot.owner = bytes;
    value = Value::text(slot.name, bytes.c_str(), slot.axes[0]);
    return true;
  }

  bool read_array(Held& slot, const nb::object& item, Value& value) const {
    if (!PyArray_Check(item.ptr())) return false;
    auto* array = reinterpret_cast<PyArrayObject*>(item.ptr());
    if (needs_c_order && !PyArray_IS_C_CONTIGUOUS(array)) return read_array(slot, item.attr("copy")(), value);
    const auto dtype = dtype_of_numpy(PyArray_TYPE(array));
    if (!dtype || PyArray_ISBYTESWAPPED(array)) return false;
    const size_t rank = PyArray_NDIM(array);
    set_shape(slot, {PyArray_DIMS(array), rank}, value);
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
    if (PyFloat_CheckExact(item.ptr())) return set(PyFloat_AsDouble(item.ptr()));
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

StepValues::SchemaOf StepValues::schema_of(const Sampler& sampler) {
  return [&sampler] { return without_gil([&] { return first_complete_schema(*sampler.source()); }); };
}

StepValues::StepValues(nb::handle step, nb::handle fields, const SchemaOf& schema, bool several,
                       std::optional<Shape> id_shape) {
  need_numpy();
  auto& spare = Storage::spare();
  if (spare.empty()) spare.push_back(std::make_unique<Storage>());
  storage_ = std::move(spare.back());
  spare.pop_back();
  storage_->schema_of = &schema;
  storage_->several = several;
  storage_->ids = id_shape ? std::optional(element_count(*id_shape)) : std::nullopt;
  storage_->needs_c_order = id_shape && id_shape->size() > 1;
  if (!step.is_none()) {
    const bool plain = PyDict_CheckExact(step.ptr());
    if (!plain && !nb::isinstance(step, *mapping_class)) {
      throw nb::type_error(
          fmt::format("a step must be a dict of fields, got a {}", nb::inst_name(step).c_str()).c_str());
    }
    storage_->batch = !plain && nb::isinstance(step, *batch_class) ? step : nb::handle();
    storage_->walk(step, "", 0);
    if (storage_->batch) {
      storage_->is_first = attribute_of(step, "is_first");
      storage_->read_streams = attribute_of(step, "streams");
      if (storage_->read_streams) storage_->read_ids = attribute_of(step, "ids");
    }
  }
  storage_->batch = nb::handle();
  if (nb::len(fields) > 0) storage_->walk(fields, "", 0);
}

StepValues::~StepValues() {
  storage_->release();
  Storage::spare().push_back(std::move(storage_));
}

AddOptions StepValues::consecutive(std::optional<int64_t> stream, std::span<const double> priorities) {
  const auto ids = storage_->of_each_step<int64_t>(storage_->read_ids);
  const auto streams = storage_->of_each_step<int64_t>(storage_->read_streams);
  if (storage_->several && !ids.empty() && !streams.empty())
    storage_->streams = streams_apart(ids, streams, stream);
  return {stream.value_or(0), priorities, storage_->of_each_step<bool>(storage_->is_first),
          storage_->streams};
}

std::span<const Value> StepValues::values() const { return storage_->values; }

}  // namespace replaydb::python
