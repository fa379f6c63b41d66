#include "format/hdf5.hpp"

#include <string>
#include <vector>

#include "base/text.hpp"
#include "relight/error.hpp"

namespace relight::detail::h5 {
namespace {

/// An IEEE-like float that HDF5 does not predefine.
Handle small_float(std::size_t exponent_bits, std::size_t mantissa_bits) {
  const std::size_t bits = 1 + exponent_bits + mantissa_bits;
  Handle type = copy_type(H5T_IEEE_F32LE);
  check(H5Tset_fields(type, bits - 1, mantissa_bits, exponent_bits, 0, mantissa_bits),
        "set a type");
  check(H5Tset_size(type, bits / 8), "set a type");
  check(H5Tset_ebias(type, (std::size_t{1} << (exponent_bits - 1)) - 1), "set a type");
  return type;
}

/// As h5py writes complex numbers and booleans.
Handle complex_of(DType part) {
  Handle type = compound_type(2 * element_bytes(part));
  check(H5Tinsert(type, "r", 0, element_type(part)), "set a type");
  check(H5Tinsert(type, "i", element_bytes(part), element_type(part)), "set a type");
  return type;
}

Handle boolean_type() {
  Handle type(H5Tenum_create(H5T_STD_I8LE), H5Tclose, "create a type");
  for (const std::int8_t value : {std::int8_t{0}, std::int8_t{1}}) {
    check(H5Tenum_insert(type, value == 0 ? "FALSE" : "TRUE", &value), "set a type");
  }
  return type;
}

}  // namespace

void fail(std::string_view action) {
  std::string causes;
  const auto append = [](unsigned /*depth*/, const H5E_error2_t* error, void* text) -> herr_t {
    if (error->desc != nullptr) *static_cast<std::string*>(text) += cat(": ", error->desc);
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_DOWNWARD, append, &causes);
  H5Eclear2(H5E_DEFAULT);
  throw IoError(printable(cat("HDF5 cannot ", action, causes)));
}

QuietErrors::QuietErrors() {
  H5Eget_auto2(H5E_DEFAULT, &handler_, &handler_data_);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

QuietErrors::~QuietErrors() { H5Eset_auto2(H5E_DEFAULT, handler_, handler_data_); }

Handle property_list(hid_t list_class) {
  return {H5Pcreate(list_class), H5Pclose, "create a property list"};
}

Handle dataspace(const Shape& shape) {
  const std::vector<hsize_t> extents(shape.begin(), shape.end());
  return {shape.empty() ? H5Screate(H5S_SCALAR)
                        : H5Screate_simple(static_cast<int>(shape.size()), extents.data(), nullptr),
          H5Sclose, "create a dataspace"};
}

Handle copy_type(hid_t type) { return {H5Tcopy(type), H5Tclose, "copy a type"}; }

Handle string_type(std::size_t bytes) {
  Handle type = copy_type(H5T_C_S1);
  check(H5Tset_size(type, bytes), "set a type");
  check(H5Tset_strpad(type, H5T_STR_NULLPAD), "set a type");
  check(H5Tset_cset(type, H5T_CSET_UTF8), "set a type");
  return type;
}

Handle compound_type(std::size_t bytes) {
  return {H5Tcreate(H5T_COMPOUND, bytes), H5Tclose, "create a type"};
}

Handle element_type(DType dtype) {
  switch (dtype) {
    case DType::boolean:
      return boolean_type();
    case DType::uint16:
      return copy_type(H5T_STD_U16LE);
    case DType::uint32:
      return copy_type(H5T_STD_U32LE);
    case DType::uint64:
      return copy_type(H5T_STD_U64LE);
    case DType::int8:
      return copy_type(H5T_STD_I8LE);
    case DType::int16:
      return copy_type(H5T_STD_I16LE);
    case DType::int32:
      return copy_type(H5T_STD_I32LE);
    case DType::int64:
      return copy_type(H5T_STD_I64LE);
    case DType::float8_e5m2:
      return small_float(5, 2);
    case DType::float16:
      return small_float(5, 10);
    case DType::bfloat16:
      return small_float(8, 7);
    case DType::float32:
      return copy_type(H5T_IEEE_F32LE);
    case DType::float64:
      return copy_type(H5T_IEEE_F64LE);
    case DType::complex32:
      return complex_of(DType::float16);
    case DType::bcomplex32:
      return complex_of(DType::bfloat16);
    case DType::complex64:
      return complex_of(DType::float32);
    case DType::complex128:
      return complex_of(DType::float64);
    // HDF5 would misread these as floats: their NaNs and infinities are not IEEE's.
    case DType::float8_e4m3fn:
    case DType::float8_e5m2fnuz:
    case DType::float8_e4m3fnuz:
    case DType::float8_e8m0fnu:
    case DType::float8_e5m3fnu:
    case DType::float4_e2m1fn_x2:
    case DType::uint8:
      break;
  }
  return copy_type(H5T_STD_U8LE);
}

}  // namespace relight::detail::h5
