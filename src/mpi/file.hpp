#pragma once

#include <functional>
#include <optional>
#include <string>

#include "comm/group.hpp"
#include "mpi/watchdog.hpp"
#include "relight/checkpoint.hpp"
#include "state/strided.hpp"
#include "store/file.hpp"

namespace relight::detail {

/// A file that all ranks have open, as MPI-IO is to see it. While this lives, a call that hangs
/// ends the process.
class MpiFile {
 public:
  /// Collective.
  MpiFile(Group& group, MPI_Comm comm, const File& file, const IoTuning& tuning, bool writing);
  /// Never communicates, and so leaks what `close` would have freed.
  ~MpiFile();
  MpiFile(const MpiFile&) = delete;
  MpiFile& operator=(const MpiFile&) = delete;

  // What opens it.
  [[nodiscard]] MPI_Comm comm() const { return comm_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] MPI_Info hints() const { return hints_; }

  // All of these are collective, and throw a failure on every rank.
  /// Runs one step on all ranks. One that went on after a failure could leave the others waiting
  /// inside MPI-IO.
  void together(const std::function<void()>& step);
  /// Reads or writes a range of at most a window, which may be empty, in one collective call.
  void move(Range range, char* bytes);
  /// After the last `move`.
  void close();

  /// MPI-IO leaves it all to the final sync. This helps wherever its writer shares our host.
  void start_writeback(Range range) const;

 private:
  /// What the operating system says of the file, since MPI-IO's errors rarely name a cause.
  [[nodiscard]] std::string likely_cause() const;

  Group& group_;
  MPI_Comm comm_;
  const File& file_;
  bool writing_;
  std::optional<File> alias_;
  std::string name_;
  Watchdog watchdog_;
  MPI_Info hints_ = MPI_INFO_NULL;
  MPI_File handle_ = MPI_FILE_NULL;
};

}  // namespace relight::detail
