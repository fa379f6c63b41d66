#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "relight/error.hpp"
#include "relight/mpi.hpp"
#include "relight/state.hpp"

namespace relight {

namespace detail {
class BackgroundSave;
}

/// How the bytes move. Every mode writes the same format and reads any file.
enum class Io {
  /// Chosen from the hosts and the file system; docs/design.md has the rule.
  automatic,
  /// Each rank reads and writes its byte ranges. For local and POSIX-coherent file systems.
  direct,
  /// Rank 0 alone touches the file.
  gather,
  /// Parallel HDF5 over MPI-IO.
  collective,
};

/// `auto`, `direct`, `gather` or `collective`. `parse_io` throws UsageError for anything else.
std::string_view name_of(Io io);
Io parse_io(std::string_view text);

/// What is not set here, and an `io` that is `automatic`, comes from rank 0's environment:
/// RELIGHT_IO, RELIGHT_ALIGNMENT, RELIGHT_THREADS and RELIGHT_HINTS, as relight-bench prints them.
struct IoTuning {
  /// Large tensors start at a multiple of this: a power of two from 4 KiB (the default) to 1 GiB.
  std::optional<std::uint64_t> alignment_bytes{};
  /// How many threads of a rank read or write its pieces: 1 to 64. By default one, two for device
  /// memory, and four for a file that is not in the cache.
  std::optional<int> threads{};
  /// For MPI-IO. On Lustre, `striping_factor` and `striping_unit` apply in every mode.
  std::map<std::string, std::string> hints{};
  /// How long a rank waits for a file that rank 0 already sees.
  std::chrono::milliseconds visibility_timeout = std::chrono::seconds(60);
  /// MPI-IO can hang when one rank fails. After this long in one call, the job is aborted.
  std::chrono::milliseconds collective_timeout = std::chrono::minutes(10);
};

struct SaveOptions {
  Io io = Io::automatic;
  /// Stored as /meta/step.
  std::int64_t step = 0;
  /// If false, each replicated tensor is taken from the lowest rank that holds it, unchecked.
  bool compare_replicas = true;
  IoTuning tuning{};
};

struct SaveReport {
  std::filesystem::path path{};
  /// The mode that was used: never `automatic`.
  Io io = Io::automatic;
  std::int64_t step = 0;
  std::uint64_t file_bytes = 0;
  /// On this rank, from the call until the file was durable.
  double seconds = 0;
  /// How many of those the caller was held up for: all, unless it was a background save.
  double stall_seconds = 0;
  /// The seconds by phase. For people: the phases may change.
  std::map<std::string, double> phase_seconds{};
  /// Whether the floating-point tensors were free of NaN and infinities.
  bool finite = true;
  /// Replicated entries that were not the same on all ranks, and are stored per rank as well.
  std::vector<std::string> differing{};
};

/// What to do when a background save is due and the one before is not done.
enum class WhenBusy { wait, skip };

struct Background {
  /// Copies steady tensors, such as parameters and optimizer state, after the call has returned.
  /// Call `fence` before they change.
  bool overlapped = false;
  WhenBusy when_busy = WhenBusy::wait;
  /// For this rank's copy of the state. What does not fit is written before the call returns. By
  /// default, the ranks of a host share half of the memory that is free at the first save.
  std::optional<std::uint64_t> memory_bytes{};
};

/// A save that goes on in the background. Without MPI_THREAD_MULTIPLE it communicates only during
/// these calls. When this and its State are both gone, an unfinished save is abandoned, so wait
/// for it before MPI is finalized.
class PendingSave {
 public:
  /// One with nothing to wait for.
  PendingSave() = default;

  /// Whether nothing is saved, because the save before was not done. The other calls then act on
  /// that one.
  [[nodiscard]] bool skipped() const { return skipped_; }

  /// For an overlapped save: returns when the tensors may change. Local. Without it the
  /// save fails, and so it does if a write before it, of any kind, has reached a tensor's copy.
  void fence() const;

  /// Whether `wait` would return, or throw, at once. Collective.
  [[nodiscard]] bool ready() const;

  /// Returns when the file is durable, or throws why it is not. Nothing if skipped. Collective.
  std::optional<SaveReport> wait() const;  // NOLINT(modernize-use-nodiscard)

 private:
  friend class detail::BackgroundSave;

  std::shared_ptr<detail::BackgroundSave> save_;
  Communicator comm_ = Communicator::solo();
  bool skipped_ = true;
};

enum class Match { strict, lenient };

enum class Verify {
  /// One pass. If the bytes prove damaged, live tensors have been overwritten.
  while_reading,
  /// Two passes. Damage leaves live tensors untouched.
  first,
};

/// What the generators of ranks that the file does not have start from.
enum class NewRanks { fresh_streams, copy_rank_0 };

/// Which value a setting gets, such as a learning rate or a sampler's seed, if the program now
/// starts with another than it did when it made the checkpoint.
enum class Settings {
  /// The checkpoint's. The load warns, and lists it in `overwritten_settings`.
  saved,
  /// The program's. The load is then not exact.
  new_ones,
};

struct LoadOptions {
  Io io = Io::automatic;
  /// Strict refuses another world size, if any per-rank entry is asked for.
  Match world = Match::strict;
  /// Strict refuses missing and unused entries. Lenient reports and skips them.
  Match keys = Match::strict;
  /// If not empty, the tracked names to load. All else, in the state and in the file, is ignored.
  std::vector<std::string> only{};
  /// From names in the file to names in the state. `model/encoder` also renames all below it.
  std::map<std::string, std::string> renames{};
  Verify verify = Verify::while_reading;
  NewRanks new_ranks = NewRanks::fresh_streams;
  /// Refuses, before anything changes, a load whose report would not be exact.
  bool require_exact = false;
  IoTuning tuning{};
  Settings settings = Settings::saved;
};

/// The same on every rank, but for the times. Names are sorted.
struct LoadReport {
  std::filesystem::path path{};
  Io io = Io::automatic;
  std::int64_t step = 0;
  int saved_world_size = 0;
  double seconds = 0;
  /// For people: the phases may change.
  std::map<std::string, double> phase_seconds{};
  /// Entries that came back as they were saved.
  std::vector<std::string> restored{};
  /// Entries that had to be fitted to other ranks than those that saved them.
  std::vector<std::string> remapped{};
  /// Asked for by a rank, and not in the file.
  std::vector<std::string> missing{};
  /// In the file, and asked for by no rank.
  std::vector<std::string> unused{};
  /// The random generators that are tracked. Any other starts over at each restart.
  std::vector<std::string> generators{};
  /// Why the run will not go on exactly as the saved one would have.
  std::vector<std::string> inexact_because{};
  /// Settings that the program had changed and the load has set back, each with both values.
  std::vector<std::string> overwritten_settings{};

  [[nodiscard]] bool exact() const { return inexact_because.empty(); }
};

/// Writes `state` to `path`, whose directory must exist. Collective; every rank passes the same
/// path and options. On return the file is durable. Whatever fails, and whenever the job is
/// killed, `path` holds either what it held before or the whole new checkpoint.
SaveReport save(const Communicator& comm, const std::filesystem::path& path, const State& state,
                const SaveOptions& options = {});

/// Like `save`, but returns once the state is copied, to memory that `state` keeps for the next
/// time. A State has one save in flight: its next save or load waits for it, and throws its error
/// if `wait` has not. `Io::collective` is refused.
[[nodiscard]] PendingSave save_async(const Communicator& comm, const std::filesystem::path& path,
                                     const State& state, const SaveOptions& options = {},
                                     const Background& background = {});

/// Restores `state` from `path`. Collective; every rank passes the same path and options. Names,
/// types, shapes and the world size are checked before anything changes. Tensors are then filled
/// and verified, and values and generators are set last.
LoadReport load(const Communicator& comm, const std::filesystem::path& path, State& state,
                const LoadOptions& options = {});

}  // namespace relight
