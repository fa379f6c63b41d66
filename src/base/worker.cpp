#include "base/worker.hpp"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <csignal>

#include "base/clock.hpp"

namespace relight::detail {
namespace {

/// A share of the time waited so far: short waits end promptly, and long ones cost no CPU.
std::chrono::duration<double> pause_after(const Stopwatch& waited) {
  return std::chrono::duration<double>(std::clamp(waited.seconds() / 8, 1e-5, 2e-3));
}

}  // namespace

std::thread start_thread(std::function<void()> job) {
  struct Blocked {
    Blocked() {
      sigset_t all;
      sigfillset(&all);
      for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
      ::pthread_sigmask(SIG_BLOCK, &all, &before);
    }
    ~Blocked() { ::pthread_sigmask(SIG_SETMASK, &before, nullptr); }
    sigset_t before{};
  };
  const Blocked inherited;
  return std::thread(std::move(job));
}

void poll_sleeping(const std::function<bool()>& step) {
  for (const Stopwatch waited; !step();) {
    // MPI needs a few calls to finish even what has arrived.
    if (waited.seconds() > 2e-5) std::this_thread::sleep_for(pause_after(waited));
  }
}

struct Ticker::Shared {
  std::mutex mutex;
  std::condition_variable finished;
  bool is_done = false;
  pid_t process = ::getpid();
  std::thread thread;
};

Ticker::Ticker(std::chrono::milliseconds interval, std::function<void()> tick)
    : shared_(std::make_unique<Shared>()) {
  shared_->thread = start_thread([&shared = *shared_, interval, tick = std::move(tick)] {
    std::unique_lock lock(shared.mutex);
    while (!shared.finished.wait_for(lock, interval, [&] { return shared.is_done; })) tick();
  });
}

Ticker::~Ticker() {
  if (shared_->process != ::getpid()) {
    // A forked child has no such thread, and would wait for it for ever.
    [[maybe_unused]] const Shared* left = shared_.release();
    return;
  }
  {
    const std::scoped_lock lock(shared_->mutex);
    shared_->is_done = true;
  }
  shared_->finished.notify_one();
  shared_->thread.join();
}

void Worker::start(std::function<void()> job) {
  thread_ = start_thread([job = std::move(job)] {
    // So that its wake-ups do not push the owner off a core.
    const sched_param no_priority{};
    ::sched_setscheduler(0, SCHED_BATCH, &no_priority);
    // Its start may have done so already, to this rank or a neighbor: give the core back.
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    job();
  });
}

void Worker::announce(const std::function<void()>& change) {
  const std::scoped_lock lock(mutex_);
  change();
  changed_.notify_all();
}

bool Worker::holds(const Condition& condition) {
  const std::scoped_lock lock(mutex_);
  return condition();
}

bool Worker::try_errand(std::unique_lock<std::mutex>& lock) {
  const Step& step = *errand_;
  lock.unlock();
  const bool done = step();
  lock.lock();
  if (done) {
    errand_ = nullptr;
    changed_.notify_all();
  }
  return done;
}

void Worker::serve_until(const Condition& condition) {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return condition() || errand_ != nullptr; });
    if (condition()) return;
    for (const Stopwatch waited; !try_errand(lock);) changed_.wait_for(lock, pause_after(waited));
  }
}

void Worker::serve_briefly() {
  std::unique_lock lock(mutex_);
  if (errand_ == nullptr) return;
  const Stopwatch served;
  for (Stopwatch idle; idle.seconds() < 3e-4 && served.seconds() < 5e-3;) {
    if (errand_ != nullptr && try_errand(lock)) {
      idle = {};
    } else {
      changed_.wait_for(lock, pause_after(idle));
    }
  }
}

void Worker::abandon() {
  if (!thread_.joinable()) return;
  announce([&] { abandoned_ = true; });
  thread_.join();
}

void Worker::throw_if_abandoned() const {
  if (abandoned_) throw Abandoned();
}

void Worker::wait_until(const Condition& condition) {
  std::unique_lock lock(mutex_);
  const Stopwatch waited;
  changed_.wait(lock, [&] { return abandoned_ || condition(); });
  waited_seconds_ += waited.seconds();
  throw_if_abandoned();
}

void Worker::poll(const Step& step) const {
  poll_sleeping([&] {
    throw_if_abandoned();
    return step();
  });
}

void Worker::delegate(const Step& step) {
  announce([&] { errand_ = &step; });
  wait_until([&] { return errand_ == nullptr; });
}

}  // namespace relight::detail
