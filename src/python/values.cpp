#include "python/values.hpp"

#include "base/text.hpp"
#include "relight/error.hpp"

namespace relight::python {
namespace {

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::object to_str(const std::string& text) {
  // Lone surrogates come back as they were. Other bytes that are not UTF-8 are from C++.
  if (PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogatepass"))
    return nb::steal(decoded);
  PyErr_Clear();
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

Value to_integer(nb::handle object) {
  const nb::object number = checked(PyNumber_Index(object.ptr()));
  std::int64_t narrow = 0;
  if (nb::try_cast(number, narrow)) return narrow;
  std::uint64_t wide = 0;
  if (nb::try_cast(number, wide)) return wide;
  throw UsageError("an integer has more than 64 bits");
}

}  // namespace

std::string text_of(nb::handle text) {
  const auto bytes = nb::borrow<nb::bytes>(
      nb::isinstance<nb::bytes>(text)
          ? nb::borrow(text)
          : checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogatepass")));
  return {bytes.c_str(), bytes.size()};
}

std::string name_from(nb::handle text) {
  if (PyObject* bytes = PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"))
    return text_of(nb::steal(bytes));
  PyErr_Clear();
  return text_of(text);
}

Value to_value(nb::handle object, int depth) {
  // Only to protect the stack. The core has a lower limit.
  if (depth > 1000) throw UsageError("the value contains itself");
  if (object.is_none()) return {};
  if (nb::isinstance<nb::bool_>(object)) return object.is(Py_True);
  if (nb::isinstance<nb::float_>(object)) return PyFloat_AsDouble(object.ptr());
  if (nb::isinstance<nb::str>(object)) return text_of(object);
  if (nb::isinstance<nb::bytes>(object)) {
    const auto bytes = nb::borrow<nb::bytes>(object);
    const auto* first = static_cast<const std::uint8_t*>(bytes.data());
    return Value::Bytes(first, first + bytes.size());
  }
  if (PyIndex_Check(object.ptr()) != 0) return to_integer(object);
  if (nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object)) {
    Value::List list;
    list.reserve(nb::len(object));
    for (const nb::handle item : object) list.push_back(to_value(item, depth + 1));
    return list;
  }
  if (!nb::isinstance<nb::dict>(object))
    throw UsageError(detail::cat("a ", nb::inst_name(object).c_str(), " does not fit here"));
  Value::Map map;
  for (const auto [key, item] : nb::borrow<nb::dict>(object)) {
    if (!nb::isinstance<nb::str>(key)) throw UsageError("a key here must be a string");
    map[text_of(key)] = to_value(item, depth + 1);
  }
  return map;
}

nb::object to_python(const Value& value) {
  switch (value.type()) {
    case Value::Type::null:
      return nb::none();
    case Value::Type::boolean:
      return nb::bool_(value.boolean());
    case Value::Type::integer:
      return nb::int_(value.integer());
    case Value::Type::real:
      return nb::float_(value.real());
    case Value::Type::string:
      return to_str(value.string());
    case Value::Type::bytes:
      return nb::bytes(value.bytes().data(), value.bytes().size());
    case Value::Type::list: {
      nb::list list;
      for (const Value& item : value.list()) list.append(to_python(item));
      return list;
    }
    case Value::Type::map:
      break;
  }
  nb::dict dict;
  for (const auto& [key, item] : value.map()) dict[to_str(key)] = to_python(item);
  return dict;
}

}  // namespace relight::python
