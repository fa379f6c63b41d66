#include "convert/safetensors.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"
#include "state/box.hpp"
#include "state/json.hpp"

namespace relight::convert {
namespace {

using namespace detail;

constexpr const char* metadata_key = "__metadata__";

struct TypeCode {
  DType dtype;
  std::string_view code;
};

constexpr auto type_codes = std::to_array<TypeCode>({
    {DType::boolean, "BOOL"},
    {DType::uint8, "U8"},
    {DType::uint16, "U16"},
    {DType::uint32, "U32"},
    {DType::uint64, "U64"},
    {DType::int8, "I8"},
    {DType::int16, "I16"},
    {DType::int32, "I32"},
    {DType::int64, "I64"},
    {DType::float16, "F16"},
    {DType::bfloat16, "BF16"},
    {DType::float32, "F32"},
    {DType::float64, "F64"},
    {DType::complex64, "C64"},
    {DType::float8_e5m2, "F8_E5M2"},
    {DType::float8_e4m3fn, "F8_E4M3"},
    {DType::float8_e5m2fnuz, "F8_E5M2FNUZ"},
    {DType::float8_e4m3fnuz, "F8_E4M3FNUZ"},
    {DType::float8_e8m0fnu, "F8_E8M0"},
    // Its shapes count the halves of a byte, and PyTorch's the pairs.
    {DType::float4_e2m1fn_x2, "F4"},
});

SafeTensor parse_tensor(const std::string& key, const Value& fields) {
  const std::string& code = fields.at("dtype").string();
  const auto* type = std::ranges::find(type_codes, code, &TypeCode::code);
  if (type == type_codes.end()) throw IncompatibleError(cat("unknown element type ", quote(code)));
  SafeTensor tensor{key, type->dtype, fields.at("shape").as<Shape>()};
  check_shape(tensor.shape);
  if (tensor.dtype == DType::float4_e2m1fn_x2) {
    if (tensor.shape.empty() || tensor.shape.back() % 2 != 0)
      throw IncompatibleError("its rows end in half a byte");
    tensor.shape.back() /= 2;
  }
  const auto range = fields.at("data_offsets").as<std::vector<std::uint64_t>>();
  if (range.size() != 2 || range[0] > range[1] ||
      range[1] - range[0] != byte_count(tensor.dtype, tensor.shape)) {
    throw DamagedError(cat("its offsets do not span a ", describe(tensor.dtype, tensor.shape)));
  }
  tensor.offset = range[0];
  return tensor;
}

Value encode_tensor(const SafeTensor& tensor) {
  const auto* type = std::ranges::find(type_codes, tensor.dtype, &TypeCode::dtype);
  Shape shape = tensor.shape;
  const bool is_halves = tensor.dtype == DType::float4_e2m1fn_x2;
  if (type == type_codes.end() || (is_halves && shape.empty()) || !is_utf8(tensor.key) ||
      tensor.key == metadata_key) {
    throw UsageError(cat("safetensors cannot hold a ", describe(tensor.dtype, shape), " called ",
                         quote(tensor.key)));
  }
  const std::uint64_t end = tensor.offset + byte_count(tensor.dtype, shape);
  if (is_halves) shape.back() *= 2;
  return Value::Map{{"dtype", type->code},
                    {"shape", Value::of(shape)},
                    {"data_offsets", Value::List{tensor.offset, end}}};
}

}  // namespace

std::vector<SafeTensor> parse_safetensors_header(std::string_view json, std::uint64_t data_bytes) {
  const Value header = from_plain_json(json);
  std::vector<SafeTensor> tensors;
  for (const auto& [key, fields] : header.map()) {
    try {
      if (key != metadata_key) tensors.push_back(parse_tensor(key, fields));
    } catch (const Error&) {
      rethrow_with(quote(key.substr(0, 200)));
    }
  }
  std::ranges::sort(tensors, {}, [](const SafeTensor& tensor) {
    return std::pair(tensor.offset, byte_count(tensor.dtype, tensor.shape));
  });
  std::uint64_t end = 0;
  for (const SafeTensor& tensor : tensors) {
    if (tensor.offset != end)
      throw DamagedError(cat("there is a gap or an overlap before ", quote(tensor.key)));
    end += byte_count(tensor.dtype, tensor.shape);
    if (end > data_bytes) throw DamagedError(cat("it is cut short in ", quote(tensor.key)));
  }
  if (end < data_bytes) throw DamagedError(cat(data_bytes - end, " bytes follow the last tensor"));
  return tensors;
}

std::string encode_safetensors_header(std::span<const SafeTensor> tensors) {
  // transformers asks for this mark.
  Value::Map header = {{metadata_key, Value::Map{{"format", "pt"}}}};
  for (const SafeTensor& tensor : tensors) {
    if (!header.emplace(tensor.key, encode_tensor(tensor)).second)
      throw UsageError(cat("two tensors would be called ", quote(tensor.key)));
  }
  std::string json = to_plain_json(header);
  json.append(-json.size() % 8, ' ');
  if (json.size() > longest_header_bytes)
    throw UsageError("safetensors cannot hold so many tensors");
  return Packer().put(json).take();
}

}  // namespace relight::convert
