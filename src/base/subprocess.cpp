#include "base/subprocess.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/clock.hpp"

namespace relight::detail {

// posix_spawn, because a fork would copy the page tables of a whole training job.
std::optional<pid_t> spawn(std::vector<std::string>& command, int output, bool with_errors) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  if (with_errors) {
    ::posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  } else {
    ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  }
  pid_t child = 0;
  const int error =
      ::posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  errno = error;
  return error == 0 ? std::optional(child) : std::nullopt;
}

int wait_for_exit(pid_t child) {
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

namespace {

std::optional<std::string> read_to_end(int descriptor, std::chrono::milliseconds limit) {
  const Stopwatch waited;
  std::string text;
  std::array<char, 4096> block{};
  while (waited.seconds() < std::chrono::duration<double>(limit).count()) {
    pollfd readable{descriptor, POLLIN, 0};
    if (::poll(&readable, 1, 50) <= 0) continue;
    const ssize_t count = ::read(descriptor, block.data(), block.size());
    if (count == 0) return text;
    if (count > 0) text.append(block.data(), static_cast<std::size_t>(count));
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> output_of(std::vector<std::string> command,
                                     std::chrono::milliseconds limit) {
  std::array<int, 2> pipe{};
  if (::pipe2(pipe.data(), O_CLOEXEC) != 0) return std::nullopt;
  const std::optional<pid_t> child = spawn(command, pipe[1], /*with_errors=*/false);
  ::close(pipe[1]);
  std::optional<std::string> text = child ? read_to_end(pipe[0], limit) : std::nullopt;
  ::close(pipe[0]);
  if (!child) return std::nullopt;
  if (!text) ::kill(*child, SIGKILL);
  if (wait_for_exit(*child) != 0) text.reset();
  return text;
}

}  // namespace relight::detail
