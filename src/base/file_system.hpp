#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "base/file.hpp"

namespace relight::detail {

enum class FileSystem {
  /// Only this host writes to it directly.
  local,
  lustre,
  /// Another parallel file system on which hosts may write to neighboring bytes.
  coherent,
  nfs,
  unknown,
};

FileSystem file_system_of(const std::filesystem::path& path);

std::string host_name();
/// Tells machines apart even if their containers share a host name.
std::string host_identity();

/// Zero leaves a setting to the directory's default.
struct Striping {
  std::uint16_t count = 0;
  std::uint32_t unit_bytes = 0;

  /// From `striping_factor` and `striping_unit`, if either is there. Throws UsageError.
  static std::optional<Striping> from_hints(const std::map<std::string, std::string>& hints);
};

/// Creates a new file for writing. Lustre fixes the striping now; elsewhere it is ignored.
File create_file(const std::filesystem::path& path, std::optional<Striping> striping);

}  // namespace relight::detail
