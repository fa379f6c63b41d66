#pragma once

#include <map>
#include <mutex>

#include "base/wire.hpp"
#include "comm/agreement.hpp"

namespace relight::detail {

/// Takes a rank's writes to a file. It makes some at once, and forwards the others to the ranks
/// that are to make them.
class Writer {
 public:
  Writer(Group& group, bool forwards) : group_(group), forwards_(forwards) {}
  virtual ~Writer() = default;
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

  /// Local, and safe from several threads.
  virtual void write(std::uint64_t offset, std::string_view bytes) = 0;

  /// The same on every rank.
  [[nodiscard]] bool forwards() const { return forwards_; }
  /// Whether so many bytes wait for other ranks that it is time to `flush`.
  [[nodiscard]] bool is_full() const;

  // Collective. A failure goes into `outcome`.
  /// Takes the waiting bytes to their ranks, which write them.
  void flush(Outcome& outcome);
  void flush_if_any_is_full(Outcome& outcome);

 protected:
  /// Has that rank call `write_here`, by the next `flush`. Small neighbors may be joined.
  void forward(int rank, std::uint64_t address, std::string_view bytes);
  /// There may be no bytes.
  virtual void write_here(std::uint64_t address, std::string_view bytes) const = 0;

 private:
  void write_received(std::span<const Parcel> messages) const;

  Group& group_;
  bool forwards_;
  mutable std::mutex mutex_;
  /// By rank.
  std::map<int, Packer> waiting_;
  std::uint64_t waiting_bytes_ = 0;
  Buffer received_;
};

}  // namespace relight::detail
