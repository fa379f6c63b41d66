#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

// A program that links this has its own file calls replaced, and those of MPI-IO too. So tests
// watch and break real I/O, and the shipped code needs no switch for it.
namespace relight::testing {

struct SystemCall {
  /// open, write, read, fsync, fallocate, rename, link, symlink, unlink, mkdir or lock.
  std::string_view name{};
  /// For rename and link, the new name.
  std::filesystem::path path{};
  std::size_t size = 0;
  /// Of a write, or of a read. That is reported afterwards, and the hook may change them.
  char* bytes = nullptr;
  /// Of a write.
  std::int64_t offset = 0;
  /// For rename and link, the old name.
  std::filesystem::path source{};
  /// Of an open.
  bool creates = false;
};

/// While it lives, calls on files below `directory` go to `hook`, from all threads, one at a time.
/// It returns 0 to let the call through, an errno to fail it, `short_write`, or `hold` to be asked
/// again in a while.
class Intercept {
 public:
  static constexpr int short_write = -1;
  static constexpr int hold = -2;
  using Hook = std::function<int(const SystemCall&)>;

  Intercept(const std::filesystem::path& directory, Hook hook);
  ~Intercept();
  Intercept(const Intercept&) = delete;
  Intercept& operator=(const Intercept&) = delete;
};

}  // namespace relight::testing
