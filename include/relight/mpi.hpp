#pragma once

#include <mpi.h>

#include <functional>
#include <memory>

namespace relight {

namespace detail {
class Group;
}

/// Initializes MPI and finalizes it, for programs that do not do so themselves.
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

/// The ranks that take part in a call. Any MPI intracommunicator converts to one, and must
/// outlive it. Relight's messages travel on a private copy and never meet the caller's.
class Communicator {
 public:
  Communicator(MPI_Comm comm);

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
