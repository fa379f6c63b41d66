#pragma once

// A build without MPI defines this, and has only `Communicator::solo`.
#ifndef RELIGHT_WITHOUT_MPI
#include <mpi.h>
#endif

#include <functional>
#include <memory>

namespace relight {

namespace detail {
class Group;
}

#ifndef RELIGHT_WITHOUT_MPI
/// Initializes MPI and finalizes it, for programs that do not do so themselves. It asks for
/// MPI_THREAD_MULTIPLE, and does nothing if MPI is running already.
class MpiSession {
 public:
  MpiSession(int& argc, char**& argv);
  /// Skips MPI_Finalize while an exception is in flight: the other ranks may never get there.
  ~MpiSession();
  MpiSession(const MpiSession&) = delete;
  MpiSession& operator=(const MpiSession&) = delete;

 private:
  bool owns_mpi_ = false;
};
#endif

/// Names the ranks that take part in a call. Any MPI intracommunicator converts to one, and must
/// outlive it. Relight's messages travel on a private copy and never meet the caller's.
///
/// A call that is *collective* must be made by all these ranks, in the same order. If they make
/// different calls, each gets a UsageError that names both, and a rank that waits for long logs
/// what it waits for. A call that is *local* needs no other rank.
class Communicator {
 public:
#ifndef RELIGHT_WITHOUT_MPI
  /// Throws UsageError if MPI is not running, or if a launcher has started several tasks that are
  /// each a world of one. The call is local.
  Communicator(MPI_Comm comm);
#endif

  /// Returns this process alone, for which MPI need not be initialized.
  static Communicator solo();

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

 private:
  friend class detail::Group;
  Communicator() = default;

  int rank_ = 0;
  int size_ = 1;
  std::function<std::unique_ptr<detail::Group>()> open_;
};

}  // namespace relight
