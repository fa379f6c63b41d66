#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "support/helpers.hpp"

namespace relight::testing {

/// A forked process, killed at the latest when this goes.
class Child {
 public:
  explicit Child(const std::function<void()>& work) : id_(::fork()) {
    if (id_ != 0) return;
    try {
      work();
    } catch (...) {
      std::_Exit(1);
    }
    std::_Exit(0);
  }
  ~Child() { kill(); }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  [[nodiscard]] pid_t id() const { return id_; }

  /// Whether it was killed. Else it must have succeeded.
  bool wait() {
    int status = 0;
    ::waitpid(std::exchange(id_, 0), &status, 0);
    EXPECT_TRUE(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)) << status;
    return status != 0;
  }

  void kill() {
    if (id_ != 0 && ::kill(id_, SIGKILL) == 0) wait();
  }

 private:
  pid_t id_;
};

}  // namespace relight::testing
