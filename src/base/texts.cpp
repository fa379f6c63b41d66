#include "base/texts.hpp"

#include <bit>

namespace relight::detail {
namespace {

std::uint32_t hash_of(std::string_view text) {
  return static_cast<std::uint32_t>(std::hash<std::string_view>()(text));
}

}  // namespace

void TextSet::reserve(std::size_t count, std::size_t bytes) {
  texts_.reserve(count, bytes);
  if (2 * count > slots_.size()) rehash(count);
}

TextSet::Inserted TextSet::insert(std::string_view text) {
  if (2 * size() >= slots_.size()) rehash(size() + 1);
  const std::uint32_t hash = hash_of(text);
  std::uint32_t& slot = slots_[slot_for(text, hash)];
  if (slot != 0) return {(slot & mask()) - 1, false};
  texts_.add(text);
  slot = (hash & ~mask()) | static_cast<std::uint32_t>(size());
  return {size() - 1, true};
}

std::optional<std::size_t> TextSet::find(std::string_view text) const {
  const std::uint32_t slot = slots_.empty() ? 0 : slots_[slot_for(text, hash_of(text))];
  return slot == 0 ? std::nullopt : std::optional<std::size_t>((slot & mask()) - 1);
}

std::size_t TextSet::slot_for(std::string_view text, std::uint32_t hash) const {
  for (std::uint32_t at = hash & mask();; at = (at + 1) & mask()) {
    const std::uint32_t slot = slots_[at];
    if (slot == 0 || (((slot ^ hash) & ~mask()) == 0 && texts_[(slot & mask()) - 1] == text))
      return at;
  }
}

void TextSet::rehash(std::size_t count) {
  slots_ = std::vector<std::uint32_t>(std::bit_ceil(2 * count));
  for (std::uint32_t number = 0; number < size(); ++number) {
    const std::uint32_t hash = hash_of(texts_[number]);
    slots_[slot_for(texts_[number], hash)] = (hash & ~mask()) | (number + 1);
  }
}

}  // namespace relight::detail
