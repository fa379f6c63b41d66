#include "support/system_calls.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/uio.h>
#include <unistd.h>

#include <sys/stat.h>
#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <mutex>
#include <span>
#include <thread>
#include <utility>

namespace relight::testing {
namespace {

struct Watch {
  std::string directory;
  Intercept::Hook hook;
};

std::atomic<Watch*> watch = nullptr;
std::mutex one_hook_at_a_time;
/// The hook may use files itself.
thread_local bool in_hook = false;

std::filesystem::path path_of(int descriptor) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored);
}

std::filesystem::path path_of(const char* path) { return std::filesystem::absolute(path); }

template <class Target>
int ask(std::string_view name, Target target, SystemCall call = {}) {
  if (watch == nullptr || in_hook) return 0;
  call.name = name;
  call.path = path_of(target);
  while (true) {
    std::unique_lock lock(one_hook_at_a_time);
    const Watch* current = watch;
    if (current == nullptr || !call.path.native().starts_with(current->directory)) return 0;
    in_hook = true;
    const int verdict = current->hook(call);
    in_hook = false;
    if (verdict != Intercept::hold) return verdict;
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

bool fails(int verdict) {
  if (verdict > 0) errno = verdict;
  return verdict > 0;
}

template <class Function>
Function* real(Function* /*replacement*/, const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

}  // namespace

Intercept::Intercept(const std::filesystem::path& directory, Hook hook) {
  watch = new Watch{std::filesystem::canonical(directory), std::move(hook)};
}

Intercept::~Intercept() {
  const std::scoped_lock lock(one_hook_at_a_time);
  delete watch.exchange(nullptr);
}

}  // namespace relight::testing

using relight::testing::ask;
using relight::testing::fails;
using relight::testing::Intercept;
using relight::testing::real;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const bool has_mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return fails(ask("open", path, {.creates = (flags & O_CREAT) != 0}))
             ? -1
             : ::openat(AT_FDCWD, path, flags, mode);
}

ssize_t pwrite(int descriptor, const void* bytes, size_t size, off_t offset) {
  const int verdict =
      ask("write", descriptor,
          {.size = size, .bytes = static_cast<char*>(const_cast<void*>(bytes)), .offset = offset});
  if (verdict == Intercept::short_write) size = (size + 1) / 2;
  return fails(verdict) ? -1 : real(pwrite, "pwrite")(descriptor, bytes, size, offset);
}

ssize_t pwritev(int descriptor, const iovec* parts, int count, off_t offset) {
  std::string joined;
  for (const iovec& part : std::span(parts, count))
    joined.append(static_cast<const char*>(part.iov_base), part.iov_len);
  return pwrite(descriptor, joined.data(), joined.size(), offset);
}

ssize_t pread(int descriptor, void* bytes, size_t size, off_t offset) {
  const ssize_t count = real(pread, "pread")(descriptor, bytes, size, offset);
  return count > 0 && fails(ask(
                          "read", descriptor,
                          {.size = static_cast<size_t>(count), .bytes = static_cast<char*>(bytes)}))
             ? -1
             : count;
}

int fsync(int descriptor) {
  return fails(ask("fsync", descriptor)) ? -1 : real(fsync, "fsync")(descriptor);
}

int fallocate(int descriptor, int mode, off_t offset, off_t size) {
  if (fails(ask("fallocate", descriptor, {.size = static_cast<size_t>(size)}))) return -1;
  return real(fallocate, "fallocate")(descriptor, mode, offset, size);
}

int rename(const char* from, const char* to) noexcept {
  return fails(ask("rename", to, {.source = from})) ? -1 : ::renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int link(const char* from, const char* to) noexcept {
  return fails(ask("link", to, {.source = from})) ? -1 : ::linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
}

int symlink(const char* from, const char* to) noexcept {
  return fails(ask("symlink", to)) ? -1 : ::symlinkat(from, AT_FDCWD, to);
}

int unlink(const char* path) noexcept {
  return fails(ask("unlink", path)) ? -1 : ::unlinkat(AT_FDCWD, path, 0);
}

int mkdir(const char* path, mode_t mode) noexcept {
  return fails(ask("mkdir", path)) ? -1 : ::mkdirat(AT_FDCWD, path, mode);
}

int flock(int descriptor, int operation) noexcept {
  return fails(ask("lock", descriptor)) ? -1 : real(flock, "flock")(descriptor, operation);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
