#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "format/file_reader.hpp"

// Other people's files, as the content of a checkpoint.
namespace relight::convert {

inline constexpr std::uint64_t block_bytes = 8 << 20;

using TakeBytes = std::function<void(std::string_view)>;
/// Hands over row-major bytes, in order and in blocks.
using ReadBytes = std::function<void(const TakeBytes&)>;

struct SourceTensor {
  /// As in a checkpoint's index.
  std::string name;
  DType dtype = DType::uint8;
  Shape shape{};
  ReadBytes read{};
  /// Equal for the names of one tensor. Empty if it has but one.
  std::string identity{};
};

struct SourceRank {
  detail::RankDocument document{};
  std::uint64_t tensor_bytes = 0;
  ReadBytes read_tensors = [](const TakeBytes& /*take*/) {};
};

struct Source {
  std::vector<SourceTensor> tensors;
  std::vector<SourceRank> ranks{1};
  /// Of a checkpoint: its step, values, lists of entries, config and provenance.
  detail::Contents rest;
  /// Those that hold more than the checkpoint will, so that it must not replace them.
  std::vector<std::filesystem::path> files;
  /// What the user should know, such as what was left out.
  std::vector<std::string> notes;
};

/// A file, an index of several, or a directory that holds either. The keys go below `tracked`.
Source read_safetensors(const std::filesystem::path& given, const std::string& tracked);

/// Set whenever HDF5 has read something. A malformed file can make it loop.
inline std::atomic<bool> hdf5_has_progressed = false;

bool is_hdf5(const std::filesystem::path& path);
/// A checkpoint keeps its names. In another file, the datasets' paths become keys below `tracked`.
Source read_hdf5(const std::filesystem::path& path, const std::string& tracked);

/// Writes the checkpoint under the name `temporary`, which must be free, and syncs it.
void write_checkpoint(Source& source, const std::filesystem::path& temporary);

}  // namespace relight::convert
