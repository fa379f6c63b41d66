#include "base/strong_hash.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace relight::detail {

struct StrongHash::State {
  XXH3_state_t xxh3{};
};

StrongHash::StrongHash() : state_(std::make_unique<State>()) { XXH3_128bits_reset(&state_->xxh3); }
StrongHash::~StrongHash() = default;

void StrongHash::add(std::string_view bytes) {
  XXH3_128bits_update(&state_->xxh3, bytes.data(), bytes.size());
}

std::string StrongHash::bytes() const {
  XXH128_canonical_t hash{};
  XXH128_canonicalFromHash(&hash, XXH3_128bits_digest(&state_->xxh3));
  return {reinterpret_cast<const char*>(hash.digest), sizeof hash.digest};
}

}  // namespace relight::detail
