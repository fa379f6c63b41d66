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

/// The ranks that take part in a call. Any MPI intracommunicator converts to one, and must
/// outlive it. Relight's messages travel on a private copy and never meet the caller's.
///
/// All ranks must make Relight's collective calls on it in the same order. If they do not, each
/// gets a UsageError that names both calls, and a rank that waits for long logs what it waits for.
class Communicator {
 public:
#ifndef RELIGHT_WITHOUT_MPI
  /// Local. Throws UsageError if MPI is not running, or if a launcher has started several tasks
  /// that are each a world of one.
  Communicator(MPI_Comm comm);
#endif

  /// This process alone. MPI need not be initialized.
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
