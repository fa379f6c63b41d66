#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "relight/tensor.hpp"

namespace relight::convert {

struct ExportOptions {
  /// Tracked names. With just one, the keys do not start with it.
  std::vector<std::string> only;
  std::optional<DType> dtype;
  bool overwrite = false;
  /// Gets the bytes that have just been written, and those of all tensors.
  std::function<void(std::uint64_t, std::uint64_t)> on_progress;
};

struct Exported {
  /// The file of tensors.
  std::filesystem::path path;
  std::size_t tensors = 0;
  /// What was left out or has overflowed.
  std::vector<std::string> notes;
};

/// Writes a safetensors file. If `out` is a directory or ends in a slash, it gets one model, with
/// the files and the keys that the checkpoint has recorded for Hugging Face's libraries.
Exported export_weights(const std::string& checkpoint, const std::filesystem::path& out,
                        const ExportOptions& options);

/// Throws UsageError unless a file may be written there.
void require_free(const std::filesystem::path& out, bool overwrite);

}  // namespace relight::convert
