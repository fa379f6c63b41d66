#include "run/signals.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <ctime>
#include <mutex>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "relight/run.hpp"

namespace relight {
namespace detail {
namespace {

struct Slot {
  std::atomic<std::uint32_t> arrivals = 0;
  /// A program's handler may call the one that it replaced, which was ours. That call goes on to
  /// the handler that was the former one then.
  std::atomic<bool> in_former = false;
  struct sigaction former{};
  struct sigaction before_former{};
  /// The time of the job's last arrival that this process has accounted for.
  std::atomic<std::int64_t> seen_ms = 0;
  // Under the mutex.
  int users = 0;
  std::uint32_t acknowledged = 0;
};

/// The job's last arrival of a signal, in memory that its forked children share.
struct Arrival {
  std::atomic<pid_t> sender = 0;
  std::atomic<std::int64_t> at_ms = 0;
};
using Arrivals = std::array<Arrival, NSIG>;

std::array<Slot, NSIG> slots;
std::mutex slots_mutex;
/// The process that has asked for the signals. Any other with this handler is a forked child.
std::atomic<pid_t> job_process = 0;
std::atomic<Arrivals*> job_arrivals = nullptr;

Slot& slot_of(int signal) { return slots[static_cast<std::size_t>(signal)]; }
Arrival& arrival_of(int signal) { return (*job_arrivals)[static_cast<std::size_t>(signal)]; }

std::int64_t monotonic_ms() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  return (now.tv_sec * 1000) + (now.tv_nsec / 1'000'000);
}

/// In a child's handler. A scheduler signals the processes one by one, so it waits a little.
bool reaches_job_too(int signal, pid_t sender) {
  const bool is_from_family =
      sender == job_process || sender == ::getppid() || sender == ::getpid();
  const std::int64_t patience_ms = is_from_family ? 100 : 1000;
  const std::int64_t start_ms = monotonic_ms();
  const Arrival& arrival = arrival_of(signal);
  for (const timespec pause{0, 2'000'000}; monotonic_ms() - start_ms < patience_ms;
       ::nanosleep(&pause, nullptr)) {
    const std::int64_t at_ms = arrival.at_ms;
    if (at_ms < start_ms - 2000) continue;
    // A job that has been told to stop goes on to end its children, and they must obey that.
    if (!is_from_family) return true;
    if (arrival.sender == sender && slot_of(signal).seen_ms.exchange(at_ms) != at_ms) return true;
  }
  return false;
}

void call(const struct sigaction& handler, int signal, siginfo_t* info, void* context) {
  if (handler.sa_handler == SIG_DFL || handler.sa_handler == SIG_IGN) return;
  if ((handler.sa_flags & SA_SIGINFO) != 0) {
    handler.sa_sigaction(signal, info, context);
  } else {
    handler.sa_handler(signal);
  }
}

/// False if no other handler is to hear of it.
bool note_arrival(int signal, pid_t sender) {
  Slot& slot = slot_of(signal);
  if (::getpid() == job_process) {
    arrival_of(signal).sender = sender;
    arrival_of(signal).at_ms = slot.seen_ms = monotonic_ms();
    return true;
  }
  if (reaches_job_too(signal, sender)) return false;
  if (slot.former.sa_handler == SIG_DFL) {
    ::sigaction(signal, &slot.former, nullptr);
    ::kill(::getpid(), signal);
  }
  return true;
}

void count_signal(int signal, siginfo_t* info, void* context) {
  Slot& slot = slot_of(signal);
  ++slot.arrivals;
  const int errno_before = errno;
  if (slot.in_former) {
    call(slot.before_former, signal, info, context);
  } else if (note_arrival(signal, info != nullptr ? info->si_pid : 0)) {
    slot.in_former = true;
    call(slot.former, signal, info, context);
    slot.in_former = false;
  }
  errno = errno_before;
}

bool is_caught(int signal) {
  struct sigaction current{};
  ::sigaction(signal, nullptr, &current);
  return current.sa_sigaction == count_signal;
}

void install_handler(int signal) {
  Slot& slot = slot_of(signal);
  struct sigaction found{};
  ::sigaction(signal, nullptr, &found);
  if (found.sa_sigaction == count_signal) return;
  // A handler that is installed a second time must not come to call itself.
  if (found.sa_sigaction != slot.former.sa_sigaction) slot.before_former = slot.former;
  slot.former = found;
  struct sigaction ours = found;
  ours.sa_sigaction = count_signal;
  ours.sa_flags = SA_SIGINFO | SA_RESTART | (found.sa_flags & SA_ONSTACK);
  ::sigaction(signal, &ours, nullptr);
}

/// A forked child that starts a Run is a job of its own. The memory is never unmapped, since a
/// handler may be reading it.
void become_job_process() {
  if (job_process == ::getpid()) return;
  void* shared =
      ::mmap(nullptr, sizeof(Arrivals), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw_io("map memory for", "signals");
  job_arrivals = new (shared) Arrivals();
  job_process = ::getpid();
}

void start_catching(const std::vector<int>& signals) {
  for (const int signal : signals) {
    const bool is_fault =
        signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL;
    if (signal == SIGKILL || signal == SIGSTOP || is_fault ||
        ::sigaction(signal, nullptr, nullptr) != 0) {
      throw UsageError(cat("signal ", signal, " cannot be caught"));
    }
  }
  become_job_process();
  for (const int signal : signals) {
    Slot& slot = slot_of(signal);
    if (slot.users++ == 0 && !is_caught(signal)) slot.former = slot.before_former = {};
    install_handler(signal);
  }
}

}  // namespace

SignalWatch::SignalWatch(std::vector<int> signals) : signals_(std::move(signals)) {
  const std::scoped_lock lock(slots_mutex);
  start_catching(signals_);
  for (const int signal : signals_) acknowledged_.push_back(slot_of(signal).acknowledged);
}

SignalWatch::~SignalWatch() {
  const std::scoped_lock lock(slots_mutex);
  for (const int signal : signals_) {
    Slot& slot = slot_of(signal);
    if (--slot.users == 0 && is_caught(signal)) ::sigaction(signal, &slot.former, nullptr);
  }
}

bool SignalWatch::pending() const {
  for (std::size_t i = 0; i < signals_.size(); ++i) {
    if (slot_of(signals_[i]).arrivals != acknowledged_[i]) return true;
  }
  return false;
}

void SignalWatch::acknowledge() {
  const std::scoped_lock lock(slots_mutex);
  for (std::size_t i = 0; i < signals_.size(); ++i) {
    Slot& slot = slot_of(signals_[i]);
    slot.acknowledged = acknowledged_[i] = slot.arrivals;
  }
}

void SignalWatch::renew() const {
  for (const int signal : signals_) {
    if (is_caught(signal)) continue;
    const std::scoped_lock lock(slots_mutex);
    install_handler(signal);
  }
}

void renew_signals_in_child() {
  // Without the mutex, which a thread of the parent may have held at the fork.
  for (int signal = 1; signal < NSIG; ++signal) {
    if (slot_of(signal).users > 0) install_handler(signal);
  }
}

}  // namespace detail

void catch_signals(const Signals& signals) {
  const std::scoped_lock lock(detail::slots_mutex);
  detail::start_catching(signals.stop);
  detail::start_catching(signals.save);
}

}  // namespace relight
