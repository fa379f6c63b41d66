#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "relight/error.hpp"

// Fixed-size fields, for messages between ranks and for the file's binary tables.
namespace relight::detail {

static_assert(std::endian::native == std::endian::little, "the file format is little-endian");

template <class T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;

class Packer {
 public:
  template <Scalar T>
  Packer& put(T number) {
    bytes_.append(reinterpret_cast<const char*>(&number), sizeof number);
    return *this;
  }

  Packer& put(std::string_view text) {
    put<std::uint64_t>(text.size());
    bytes_ += text;
    return *this;
  }

  template <class T>
  Packer& put(const std::vector<T>& items) {
    put<std::uint64_t>(items.size());
    for (const T& item : items) put(item);
    return *this;
  }

  /// With no length before it, and padded with zeros.
  Packer& put_padded(std::string_view text, std::size_t width) {
    bytes_ += text;
    bytes_.append(width - text.size(), '\0');
    return *this;
  }

  [[nodiscard]] const std::string& bytes() const { return bytes_; }
  std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : rest_(bytes) {}

  template <Scalar T>
  T get() {
    T number{};
    std::memcpy(&number, take(sizeof number).data(), sizeof number);
    return number;
  }

  std::string_view get_text() { return take(get<std::uint64_t>()); }

  template <Scalar T>
  std::vector<T> get_vector() {
    std::vector<T> items;
    for (auto left = get<std::uint64_t>(); left > 0; --left) items.push_back(get<T>());
    return items;
  }

  std::string_view get_padded(std::size_t width) {
    const std::string_view field = take(width);
    return field.substr(0, field.find('\0'));
  }

  std::string_view take(std::size_t count) {
    if (count > rest_.size()) throw DamagedError("a record is cut short");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  [[nodiscard]] bool done() const { return rest_.empty(); }

 private:
  std::string_view rest_;
};

}  // namespace relight::detail
