#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "relight/value.hpp"

// Long runs of bytes and long lists of numbers would be slow and large as JSON. They lie beside
// their document, in its *bulk*, as they would in an array.
namespace relight::detail {

/// "bytes", "int64" or "float64" for a value that goes into the bulk, and else empty.
std::string_view bulk_type_of(const Value& value);
/// Only for such a value.
void append_bulk(const Value& value, std::string& bulk);
/// Throws DamagedError.
Value read_bulk(std::string_view type, std::string_view bytes);

struct ValueSize {
  /// Takes no time to work out, since a number counts as one byte.
  std::uint64_t least_json_bytes = 0;
  std::uint64_t bulk_bytes = 0;

  void add(const Value& value);
  void add(const Value::Map& values);
  /// Throws UsageError past a limit.
  void check(std::string_view what) const;
};

}  // namespace relight::detail
