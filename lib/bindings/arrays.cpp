// Converts batches to NumPy arrays.
#include "numpy_api.h"
#include "schema/names.h"

namespace replaydb::python {
namespace {

void set_nested(nb::handle dict, std::string_view name, const nb::object& value) {
  if (name.find_first_of(".\\") == std::string_view::npos) {
    if (PyDict_SetItem(dict.ptr(), text_of(name).ptr(), value.ptr()) != 0) throw nb::python_error();
    return;
  }
  const std::vector<std::string> parts = split_name(name);
  for (size_t i = 0; i + 1 < parts.size(); ++i) {
    const auto key = text_of(parts[i]);
    nb::handle inner = PyDict_GetItem(dict.ptr(), key.ptr());
    if (!inner) {
      const nb::dict created;
      if (PyDict_SetItem(dict.ptr(), key.ptr(), created.ptr()) != 0) throw nb::python_error();
      inner = created;  // the outer dict keeps it alive
    }
    dict = inner;
  }
  dict[text_of(parts.back())] = value;
}

// Returns the discounts in the structure of the reward: an array, or a dict of arrays. If some reward has a
// conventional name, that reward decides the structure.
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

// A text that equals the previous step's text shares its str object.
nb::object texts_of(const Column& column) {
  need_numpy();
  const Shape& shape = column.lengths.shape;
  nb::object array = nb::steal(PyArray_SimpleNew(static_cast<int>(shape.size()), shape.data(), NPY_OBJECT));
  if (!array) throw nb::python_error();
  auto** items = static_cast<PyObject**>(PyArray_DATA(reinterpret_cast<PyArrayObject*>(array.ptr())));
  for (size_t i = 0, count = column.lengths.size(); i < count; ++i) {
    const bool repeats = i > 0 && column.text(i) == column.text(i - 1);
    nb::object text = repeats ? nb::borrow(items[i - 1]) : decode_text(column.text(i));
    Py_DecRef(std::exchange(items[i], text.release().ptr()));
  }
  return array;
}

// Sets an attribute of the batch to a dict that maps the name of each column that `has` accepts to
// `of(column)`. An empty dict is not set.
void set_by_name(nb::handle batch, const char* attribute, const std::vector<Column>& columns, const auto& has,
                 const auto& of) {
  if (std::ranges::none_of(columns, has)) return;
  nb::dict by_name;
  for (const Column& column : columns) {
    if (!has(column)) continue;
    // A key with a dot keeps its backslash only where it would pass for a nested field.
    const std::string plain = plain_name(column.name);
    const auto is_called_so = [&](const Column& other) { return other.name == plain; };
    const bool is_clear = plain == column.name || std::ranges::none_of(columns, is_called_so);
    by_name[text_of(is_clear ? plain : column.name)] = of(column);
  }
  nb::setattr(batch, attribute, by_name);
}

}  // namespace

nb::bytes encode_text(nb::handle text) {
  PyObject* bytes = PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogatepass");
  if (bytes == nullptr) throw nb::python_error();
  return nb::steal<nb::bytes>(bytes);
}

nb::object decode_text(std::string_view bytes) {
  // A C++ program may have stored bytes that are not UTF-8.
  for (const char* errors : {"surrogatepass", "surrogateescape"}) {
    PyErr_Clear();
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it takes the size
    if (PyObject* text = PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), errors))
      return nb::steal(text);
  }
  throw nb::python_error();
}

nb::object to_python(std::vector<int64_t> numbers) {
  numbers.reserve(1);  // NumPy would take a null pointer to mean that it must allocate
  const auto owner = std::make_shared<std::vector<int64_t>>(std::move(numbers));
  return to_python(
      Array{DType::int64, {std::ssize(*owner)}, {owner, reinterpret_cast<std::byte*>(owner->data())}});
}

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
  // This skips Batch.__init__, which is only for libraries that rebuild a batch from its items.
  nb::object result = nb::steal(reinterpret_cast<newfunc>(PyType_GetSlot(&PyDict_Type, Py_tp_new))(
      reinterpret_cast<PyTypeObject*>((*batch_class).ptr()), nb::tuple().ptr(), nullptr));
  if (!result) throw nb::python_error();
  const auto is_text = [](const Column& column) { return column.values.dtype == DType::text; };
  for (const Column& column : batch.columns)
    set_nested(result, column.name, is_text(column) ? texts_of(column) : to_python(column.values));
  set_by_name(
      result, "lengths", batch.columns,
      [&](const Column& column) { return column.lengths && !is_text(column); },
      [](const Column& column) { return to_python(column.lengths); });
  set_by_name(
      result, "present", batch.columns, [](const Column& column) { return bool(column.present); },
      [](const Column& column) { return to_python(column.present); });
  set_by_name(
      result, "_losses", batch.columns, [](const Column& column) { return column.losses.has_value(); },
      [](const Column& column) {
        return nb::make_tuple(column.losses->shape_as_added, column.losses->jpeg, column.losses->video);
      });
  set_by_name(
      result, "padded", batch.padded, [](const Column&) { return true; },
      [](const Column& column) { return to_python(column.values); });
  static const std::array members = {std::pair(PyUnicode_InternFromString("ids"), &Batch::ids),
                                     std::pair(PyUnicode_InternFromString("weights"), &Batch::weights),
                                     std::pair(PyUnicode_InternFromString("mask"), &Batch::mask),
                                     std::pair(PyUnicode_InternFromString("is_first"), &Batch::is_first),
                                     std::pair(PyUnicode_InternFromString("source"), &Batch::source),
                                     std::pair(PyUnicode_InternFromString("streams"), &Batch::streams)};
  for (const auto& [name, member] : members) {
    if (batch.*member) nb::setattr(result, nb::handle(name), to_python(batch.*member));
  }
  static PyObject* const discount = PyUnicode_InternFromString("discount");
  if (!batch.discount.empty()) nb::setattr(result, nb::handle(discount), discount_of(batch.discount));
  return result;
}

}  // namespace replaydb::python
