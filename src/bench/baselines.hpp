#pragma once

#include <filesystem>
#include <optional>
#include <span>

#include "bench/random_state.hpp"
#include "comm/group.hpp"

// What Relight is measured against.
namespace relight::bench {

/// One rank's range of a file with no format, and the memory for it.
struct FlatShare {
  std::filesystem::path path;
  std::uint64_t offset;
  std::span<char> memory;

  /// The file must exist. Both reserve the space first, and sync.
  void write_buffered() const;
  void write_direct() const;
  void read_buffered(bool with_crc) const;
  void read_direct() const;
};

/// Whether the file system takes O_DIRECT.
bool allows_direct_io(const std::filesystem::path& file);

/// fio's own seconds for a durable direct write, or a read, of a file. Nothing if it did not run.
std::optional<double> time_fio(const std::filesystem::path& file, std::uint64_t bytes, int ranks,
                               bool writing);

/// Parallel HDF5 as its tutorial has it, and a sync. Collective.
void save_with_plain_hdf5(MPI_Comm comm, const std::filesystem::path& path,
                          const RandomState& state, bool collective);

}  // namespace relight::bench
