#pragma once

#include <string>

#include "python/interpreter.hpp"
#include "relight/value.hpp"

namespace relight::python {

/// Of None, bool, int64, float, str, bytes, and lists, tuples and string-keyed dicts of them.
/// Throws UsageError for anything else.
Value to_value(nb::handle object, int depth = 0);
nb::object to_python(const Value& value);

/// The bytes of a str, or of bytes.
std::string text_of(nb::handle text);
/// Likewise, but a name that came from a file as other bytes than UTF-8 finds its entry again.
std::string name_from(nb::handle text);

}  // namespace relight::python

/// Bound functions take and return Values as Python's own types.
template <>
struct nanobind::detail::type_caster<relight::Value> {
  NB_TYPE_CASTER(relight::Value, const_name("object"))

  bool from_python(handle source, std::uint8_t /*flags*/, cleanup_list* /*cleanup*/) {
    value = relight::python::to_value(source);
    return true;
  }
  static handle from_cpp(const Value& source, rv_policy /*policy*/, cleanup_list* /*cleanup*/) {
    return relight::python::to_python(source).release();
  }
};
