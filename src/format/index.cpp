#include "format/index.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "state/box.hpp"
#include "state/dtype.hpp"
#include "state/limits.hpp"

namespace relight::detail {

DType parse_dtype(std::string_view name) {
  const auto dtype = dtype_named(name);
  if (!dtype) throw NewerContent(cat("unknown element type ", quote(name)));
  return *dtype;
}

std::size_t IndexWidths::row_bytes() const {
  return name_bytes + type_bytes + sizeof(std::uint8_t) + (dimensions * sizeof(std::int64_t)) +
         (2 * sizeof(std::uint64_t)) + sizeof(std::uint32_t);
}

void IndexRow::encode(const IndexWidths& widths, Packer& out) const {
  out.put_padded(name, widths.name_bytes).put_padded(name_of(dtype), IndexWidths::type_bytes);
  out.put(static_cast<std::uint8_t>(shape.size()));
  for (std::size_t d = 0; d < widths.dimensions; ++d)
    out.put<std::int64_t>(d < shape.size() ? shape[d] : 0);
  out.put(offset).put(byte_count(dtype, shape)).put(crc);
}

void Index::reserve(std::uint64_t encoded_bytes, const IndexWidths& widths) {
  if (widths.name_bytes > longest_name_bytes || widths.dimensions > most_dimensions ||
      encoded_bytes / widths.row_bytes() > most_entries) {
    throw NewerContent("the index has more tensors, dimensions or bytes in a name than the limits");
  }
  const std::size_t count = encoded_bytes / widths.row_bytes();
  names_.reserve(count, count * widths.name_bytes);
  form_numbers_.reserve(count);
  offsets_.reserve(count);
  crcs_.reserve(count);
}

void Index::add(const IndexRow& row) {
  if (!names_.insert(row.name).is_new)
    throw DamagedError(cat("the name ", quote(row.name), " is there twice"));
  const auto [form, is_new] = form_keys_.insert(key_.clear().put(row.dtype).put(row.shape).bytes());
  if (is_new) forms_.emplace_back(row.dtype, row.shape);
  form_numbers_.push_back(static_cast<std::uint32_t>(form));
  offsets_.push_back(row.offset);
  crcs_.push_back(row.crc);
  widths_ = {std::max(widths_.name_bytes, row.name.size()),
             std::max(widths_.dimensions, row.shape.size())};
}

void Index::decode(std::string_view bytes, const IndexWidths& widths) {
  Shape shape;
  for (Unpacker in(bytes); !in.done();) {
    const std::string_view name = in.get_padded(widths.name_bytes);
    const DType dtype = parse_dtype(in.get_padded(IndexWidths::type_bytes));
    const auto dimensions = in.get<std::uint8_t>();
    shape.clear();
    for (std::size_t d = 0; d < widths.dimensions; ++d) {
      const auto extent = in.get<std::int64_t>();
      if (d < dimensions) shape.push_back(extent);
    }
    const auto offset = in.get<std::uint64_t>();
    const auto size = in.get<std::uint64_t>();
    check_shape(shape);
    if (shape.size() != dimensions || size != byte_count(dtype, shape))
      throw DamagedError(cat("the index contradicts itself about ", quote(name)));
    add({name, dtype, shape, offset, in.get<std::uint32_t>()});
  }
}

}  // namespace relight::detail
