#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "relight/error.hpp"

// Fields for messages between ranks and for the file's binary tables.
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
    if constexpr (Scalar<T>) {
      bytes_.append(reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T));
    } else {
      for (const T& item : items) put(item);
    }
    return *this;
  }

  // For what there is one of for each tensor. A number takes a byte for each seven bits it needs.
  Packer& put_brief(std::uint64_t number) {
    for (; number >= 0x80; number >>= 7) bytes_ += static_cast<char>(number | 0x80);
    bytes_ += static_cast<char>(number);
    return *this;
  }

  Packer& put_brief(std::string_view text) {
    put_brief(text.size()).bytes_ += text;
    return *this;
  }

  Packer& put_brief(const std::vector<std::int64_t>& shape) {
    put_brief(shape.size());
    for (const std::int64_t extent : shape) put_brief(static_cast<std::uint64_t>(extent));
    return *this;
  }

  /// With no length before it, and padded with zeros.
  Packer& put_padded(std::string_view text, std::size_t width) {
    bytes_ += text;
    bytes_.append(width - text.size(), '\0');
    return *this;
  }

  void reserve(std::size_t bytes) { bytes_.reserve(bytes); }
  /// Keeps the memory.
  Packer& clear() {
    bytes_.clear();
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

  std::uint64_t get_brief() {
    std::uint64_t number = 0;
    for (int shift = 0;; shift += 7) {
      const auto byte = get<std::uint8_t>();
      number |= std::uint64_t{byte & 0x7fU} << (shift % 64);
      if (byte < 0x80) return number;
    }
  }

  std::string_view get_brief_text() { return take(get_brief()); }

  std::vector<std::int64_t> get_brief_shape() {
    std::vector<std::int64_t> shape(get_brief());
    for (std::int64_t& extent : shape) extent = static_cast<std::int64_t>(get_brief());
    return shape;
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
