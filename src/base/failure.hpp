#pragma once

#include <cerrno>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "relight/error.hpp"

namespace relight::detail {

/// Bytes that match their checksum but that only a later release understands. Never damage.
class NewerContent : public IncompatibleError {
 public:
  explicit NewerContent(const std::string& what)
      : IncompatibleError(what + "; use a newer release") {}
};

/// Another host has deleted the file. If it was replaced, its name leads to the new one as soon as
/// this host's cache expires.
class StaleFile : public IoError {
 public:
  using IoError::IoError;
};

/// An exception as data, so that it can be reworded and sent to other ranks.
struct Failure {
  /// In order of precedence when ranks fail differently. Damage is last, because only damage
  /// makes a run give up a checkpoint.
  enum class Kind { usage, callback, io, incompatible, damaged };

  /// Describes the exception that is being handled.
  static Failure current();
  [[noreturn]] void raise() const;

  Kind kind = Kind::callback;
  std::string message{};
  std::optional<int> rank{};
};

/// Throws the exception that is being handled again, with `context` before its message.
[[noreturn]] void rethrow_with(std::string_view context);

/// Throws IoError: "cannot <action> '<path>': <reason>".
[[noreturn]] void throw_io(std::string_view action, const std::filesystem::path& path,
                           int error_number = errno);

}  // namespace relight::detail
