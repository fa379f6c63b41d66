#pragma once

#include <deque>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <vector>

#include "base/texts.hpp"
#include "base/wire.hpp"
#include "relight/tensor.hpp"

// The table of the shared tensors: /index.
namespace relight::detail {

/// Throws NewerContent for a name that this release does not know.
DType parse_dtype(std::string_view name);

/// The widths of the index's columns, which differ from file to file.
struct IndexWidths {
  static constexpr std::size_t type_bytes = 24;
  std::size_t name_bytes = 1;
  std::size_t dimensions = 1;

  [[nodiscard]] std::size_t row_bytes() const;
};

/// It points into its Index. Aliases share an offset. An empty tensor's is 0.
struct IndexRow {
  std::string_view name;
  DType dtype;
  const Shape& shape;
  std::uint64_t offset = 0;
  std::uint32_t crc = 0;

  void encode(const IndexWidths& widths, Packer& out) const;
};

/// Every rank of a load has it, so a row takes only its name and about 30 bytes.
class Index {
 public:
  /// For rows that take so many bytes in the file. Throws NewerContent past a limit.
  void reserve(std::uint64_t encoded_bytes, const IndexWidths& widths);
  /// Throws DamagedError if the name is taken.
  void add(const IndexRow& row);
  /// Adds some whole rows of the file's.
  void decode(std::string_view bytes, const IndexWidths& widths);
  void set_offset(std::size_t row, std::uint64_t offset) { offsets_[row] = offset; }
  void set_crc(std::size_t row, std::uint32_t crc) { crcs_[row] = crc; }

  [[nodiscard]] std::size_t size() const { return names_.size(); }
  IndexRow operator[](std::size_t row) const {
    const auto& [dtype, shape] = forms_[form_numbers_[row]];
    return {names_[row], dtype, shape, offsets_[row], crcs_[row]};
  }
  [[nodiscard]] auto rows() const {
    return std::views::iota(std::size_t{0}, size()) |
           std::views::transform([this](std::size_t row) { return (*this)[row]; });
  }
  [[nodiscard]] std::optional<std::size_t> find(std::string_view name) const {
    return names_.find(name);
  }

  /// The least that hold all rows.
  [[nodiscard]] const IndexWidths& widths() const { return widths_; }
  [[nodiscard]] std::size_t total_name_bytes() const { return names_.total_bytes(); }

 private:
  TextSet names_;
  /// The distinct types and shapes, of which a model has few.
  TextSet form_keys_;
  std::deque<std::pair<DType, Shape>> forms_;
  std::vector<std::uint32_t> form_numbers_;
  std::vector<std::uint64_t> offsets_;
  std::vector<std::uint32_t> crcs_;
  IndexWidths widths_;
  Packer key_;
};

}  // namespace relight::detail
