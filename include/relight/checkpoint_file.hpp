#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "relight/entry.hpp"
#include "relight/tensor.hpp"
#include "relight/value.hpp"

namespace relight {

struct ReadOptions {
  /// The box starts here. An empty offset is the tensor's first element.
  Shape offset{};
  /// For a per-rank entry, this says whose to read.
  std::optional<int> rank{};
  /// A checksum covers a whole tensor, so the first read of a part reads the rest too, and keeps
  /// none of it. If this is false, a part is read alone, and damage in it goes unnoticed. A whole
  /// tensor is verified either way.
  bool verify_slices = true;
};

/// Looks into a checkpoint, and reads only what it is asked for. All calls are local, need no MPI,
/// change no generator, and may come from several threads. The file stays open, so a job may
/// replace or delete it meanwhile.
///
/// Entries have the names that `relight show` prints, such as `model/head.weight`. A per-rank entry
/// needs a `rank`, which the others ignore. Calls throw UsageError for an entry that is missing or
/// of the other kind, IoError if the file cannot be read, DamagedError if it is not as it was
/// written, and IncompatibleError if it is of a newer format.
class CheckpointFile {
 public:
  /// `name` is that of `find_checkpoint`: a file, `RUN`, `RUN@best` and the like.
  explicit CheckpointFile(const std::string& name);

  [[nodiscard]] const std::filesystem::path& path() const;
  [[nodiscard]] std::int64_t step() const;
  /// So many ranks saved it.
  [[nodiscard]] int world_size() const;
  /// These two are empty maps unless a Run saved it.
  [[nodiscard]] const std::map<std::string, double>& metrics() const;
  [[nodiscard]] Value config() const;

  /// Lists the entries in order, without the library's own.
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] bool contains(const std::string& name, std::optional<int> rank = {}) const;
  [[nodiscard]] bool is_per_rank(const std::string& name) const;
  /// Returns nothing if the entry is a value.
  [[nodiscard]] std::optional<StoredTensor> describe(const std::string& name,
                                                     std::optional<int> rank = {}) const;

  [[nodiscard]] Value value(const std::string& name, std::optional<int> rank = {}) const;
  /// Returns the whole tensor, verified, in memory that the view owns.
  [[nodiscard]] TensorView tensor(const std::string& name, std::optional<int> rank = {}) const;
  /// Fills `box`, which has the tensor's type and lies within it. After an error, its elements are
  /// undefined.
  void read(const std::string& name, const TensorView& box, const ReadOptions& options = {}) const;

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace relight
