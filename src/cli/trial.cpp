#include "cli/trial.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <fstream>

#include "base/subprocess.hpp"
#include "base/text.hpp"
#include "checkpoint/check_mode.hpp"
#include "relight/error.hpp"
#include "store/file.hpp"

namespace relight::cli {
namespace {

using namespace detail;

std::atomic<pid_t> running_command = 0;
std::atomic<bool> was_interrupted = false;

/// A launcher needs to hear of it, in order to end its ranks. A second one does not wait.
void pass_on_interrupt(int /*signal*/) {
  const bool is_second = was_interrupted.exchange(true);
  if (const pid_t command = running_command) ::kill(command, is_second ? SIGKILL : SIGTERM);
}

/// The program ends as if killed, so its data workers become this process's children.
void end_orphans() {
  for (bool found = true; found;) {
    found = false;
    std::ifstream children(cat("/proc/self/task/", ::getpid(), "/children"));
    for (pid_t child = 0; children >> child; found = true) {
      ::kill(child, SIGKILL);
      ::waitpid(child, nullptr, 0);
    }
  }
}

}  // namespace

int run_trial(std::vector<std::string> command, std::int64_t steps,
              const std::filesystem::path& directory, const std::filesystem::path& log) {
  const std::string request = cat(steps, ':', directory.native());
  ::setenv(check_variable, request.c_str(), 1);
  ::setenv(forwarded_check_variable, request.c_str(), 1);
  ::setenv("PYTHONUNBUFFERED", "1", 1);
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) std::signal(signal, pass_on_interrupt);

  int status = 0;
  if (!was_interrupted) {
    const File output(log, O_WRONLY | O_CREAT | O_TRUNC);
    const std::optional<pid_t> child = spawn(command, output.descriptor(), /*with_errors=*/true);
    if (!child) {
      throw UsageError(
          cat("cannot run ", quote(command[0]), ": ", std::generic_category().message(errno)));
    }
    running_command = *child;
    status = wait_for_exit(*child);
    running_command = 0;
    end_orphans();
  }
  if (was_interrupted) throw UsageError("the check was interrupted");
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace relight::cli
