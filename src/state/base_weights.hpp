#pragma once

#include <map>
#include <optional>
#include <string>

#include "relight/entry.hpp"

// The frozen tensors of a model that is being fine-tuned. A checkpoint has only their hashes.
namespace relight::detail {

using NamedTensors = std::map<std::string, TensorView>;

class BaseWeights {
 public:
  /// A smaller buffer is always stored: it costs little, and training has most likely changed it.
  static constexpr std::uint64_t least_buffer_bytes = 1 << 20;

  explicit BaseWeights(const NamedTensors& frozen);

  /// The hashes of those that still have their first bytes. It reads them all, since a write need
  /// not show in a tensor's version.
  Value::Map unchanged(const NamedTensors& frozen);

 private:
  struct Known {
    std::string hash;
    /// It spares a tensor on a device the download.
    std::optional<std::uint64_t> digest{};
  };
  std::map<std::string, Known> known_;
};

/// Names the tensors that do not have their `saved` hash. That is an IncompatibleError, unless the
/// load is lenient about keys.
void check_base(const Entry& entry, const Value::Map& saved, const NamedTensors& live);

}  // namespace relight::detail
