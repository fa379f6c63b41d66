#include "run/signals.hpp"

#include <array>
#include <atomic>
#include <csignal>
#include <mutex>

#include "base/text.hpp"
#include "relight/run.hpp"

namespace relight {
namespace detail {
namespace {

struct Slot {
  std::atomic<std::uint32_t> arrivals = 0;
  /// A program's handler may call the one that it replaced, which was ours.
  std::atomic<bool> in_former = false;
  struct sigaction former{};
  // Under the mutex.
  int users = 0;
  std::uint32_t acknowledged = 0;
};

std::array<Slot, NSIG> slots;
std::mutex slots_mutex;

Slot& slot_of(int signal) { return slots[static_cast<std::size_t>(signal)]; }

void count_signal(int signal, siginfo_t* info, void* context) {
  Slot& slot = slot_of(signal);
  ++slot.arrivals;
  const struct sigaction& former = slot.former;
  if (former.sa_handler == SIG_DFL || former.sa_handler == SIG_IGN || slot.in_former.exchange(true))
    return;
  if ((former.sa_flags & SA_SIGINFO) != 0) {
    former.sa_sigaction(signal, info, context);
  } else {
    former.sa_handler(signal);
  }
  slot.in_former = false;
}

bool is_caught(int signal) {
  struct sigaction current{};
  ::sigaction(signal, nullptr, &current);
  return current.sa_sigaction == count_signal;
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
  for (const int signal : signals) {
    Slot& slot = slot_of(signal);
    ++slot.users;
    if (is_caught(signal)) continue;
    ::sigaction(signal, nullptr, &slot.former);
    struct sigaction ours = slot.former;
    ours.sa_sigaction = count_signal;
    ours.sa_flags = SA_SIGINFO | SA_RESTART | (slot.former.sa_flags & SA_ONSTACK);
    ::sigaction(signal, &ours, nullptr);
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

}  // namespace detail

void catch_signals(const Signals& signals) {
  const std::scoped_lock lock(detail::slots_mutex);
  detail::start_catching(signals.stop);
  detail::start_catching(signals.save);
}

}  // namespace relight
