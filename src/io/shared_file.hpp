#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/file.hpp"
#include "comm/group.hpp"
#include "io/transfer.hpp"
#include "relight/checkpoint.hpp"

namespace relight::detail {

/// A file that rank 0 has, open on the ranks that the mode needs. All of it is collective.
class SharedFile {
 public:
  /// A rank accepts only a file that starts with `first_bytes`, since a path such as `last.h5`
  /// may name another file on another host, or a moment later.
  SharedFile(Group& group, std::filesystem::path path, Direction direction, Io io, IoTuning tuning,
             std::string_view first_bytes);

  /// Never `automatic`.
  [[nodiscard]] Io io() const { return io_; }
  [[nodiscard]] Group& group() const { return group_; }

  /// Moves each region by its route.
  void move(Transfer& transfer);
  /// The same without MPI-IO, which does not report every failure.
  void move_plainly(Transfer& transfer);
  /// Every writer's bytes are on disk when this returns.
  void sync_and_close();

 private:
  bool try_open(Direction direction, std::string_view first_bytes);

  Group& group_;
  std::filesystem::path path_;
  Io io_;
  IoTuning tuning_;
  std::optional<File> file_;
};

/// Throws UsageError. Local.
void check_io_options(const Group& group, Io io, const IoTuning& tuning);

}  // namespace relight::detail
