// For a loader's worker processes. Python's own handlers do not learn who sent a signal, and a mask
// would not cover the threads that imports have started.
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "python/bindings.hpp"
#include "run/signals.hpp"

namespace relight::python {
namespace {

std::atomic<pid_t> workers_parent = 0;

void end_if_from_parent(int /*number*/, siginfo_t* info, void* /*context*/) {
  if (info->si_pid == workers_parent) ::_exit(0);
}

}  // namespace

void bind_workers(nb::module_& module) {
  module.def("renew_signals_in_child", &detail::renew_signals_in_child);
  module.def("obey_sigterm_only_from", [](pid_t parent) {
    workers_parent = parent;
    struct sigaction action{};
    action.sa_sigaction = end_if_from_parent;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    ::sigaction(SIGTERM, &action, nullptr);
  });
}

}  // namespace relight::python
