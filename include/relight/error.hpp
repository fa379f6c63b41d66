#pragma once

#include <optional>
#include <stdexcept>
#include <string>

namespace relight {

namespace detail {
struct ErrorAccess;
}

/// All that Relight throws derives from this. When a collective call fails, every rank gets the
/// same type with the same message, and the job can go on.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, std::optional<int> rank = std::nullopt)
      : std::runtime_error(message), rank_(rank) {}

  /// Returns the rank on which a collective call failed, if the failure belongs to one.
  [[nodiscard]] std::optional<int> rank() const { return rank_; }

  /// Tells whether a collective call threw this on all its ranks. If not, the others may be waiting
  /// for this one, which should end without MPI_Finalize.
  [[nodiscard]] bool on_every_rank() const { return on_every_rank_; }

 private:
  friend struct detail::ErrorAccess;
  std::optional<int> rank_;
  bool on_every_rank_ = false;
};

/// The call makes no sense: a bad option, shards with a gap, a name used twice.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// The system refused: no such file, no permission, no space, a failing disk.
class IoError : public Error {
 public:
  using Error::Error;
};

/// The file is not what was written.
class DamagedError : public Error {
 public:
  using Error::Error;
};

/// The file is whole but does not fit: other shapes, keys or world size, or a newer format.
class IncompatibleError : public Error {
 public:
  using Error::Error;
};

/// Something else was thrown, usually by the caller's own code, such as a Stateful. Running out of
/// memory in a save or load comes as this too.
class CallbackError : public Error {
 public:
  using Error::Error;
};

}  // namespace relight
