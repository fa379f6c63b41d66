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

/// Says how the bytes move. Every mode writes the same format and reads any file.
enum class Io {
  /// Relight chooses from the hosts, the file system and the size. docs/file-systems.md has the
  /// rule.
  automatic,
  /// Each rank reads and writes its own byte ranges. No two hosts write to one page.
  direct,
  /// Rank 0 alone touches the file.
  gather,
  /// The bytes go through parallel HDF5 and MPI-IO, and are read back before the commit.
  collective,
};

/// The names are `auto`, `direct`, `gather` and `collective`. `parse_io` throws UsageError for any
/// other text.
std::string_view name_of(Io io);
Io parse_io(std::string_view text);

/// What is not set here, and an `io` that is `automatic`, comes from rank 0's environment:
/// RELIGHT_IO, RELIGHT_ALIGNMENT, RELIGHT_THREADS and RELIGHT_HINTS, as relight-bench prints them.
struct IoTuning {
  /// Large tensors start at a multiple of this. It is a power of two from 4 KiB, which is the
  /// default, to 1 GiB.
  std::optional<std::uint64_t> alignment_bytes{};
  /// So many threads of a rank, from 1 to 64, read or write its pieces. The default is one, two for
  /// device memory, and four for a file that is not in the cache.
  std::optional<int> threads{};
  /// These are passed to MPI-IO. On Lustre, `striping_factor` and `striping_unit` apply in every
  /// mode.
  std::map<std::string, std::string> hints{};
  /// A rank waits this long for a file that rank 0 already sees.
  std::chrono::milliseconds visibility_timeout = std::chrono::seconds(60);
  /// MPI-IO can hang when one rank fails. After this long in one call, the job is aborted.
  std::chrono::milliseconds collective_timeout = std::chrono::minutes(10);
};

struct SaveOptions {
  Io io = Io::automatic;
  /// The file stores this as /meta/step, and a load reports it.
  std::int64_t step = 0;
  /// If false, each replicated tensor is taken from the lowest rank that holds it, unchecked.
  bool compare_replicas = true;
  IoTuning tuning{};
};

/// Describes a save that is durable. It is the same on every rank, but for the times.
struct SaveReport {
  std::filesystem::path path{};
  /// This is the mode that was used, and so never `automatic`.
  Io io = Io::automatic;
  std::int64_t step = 0;
  std::uint64_t file_bytes = 0;
  /// The time runs on this rank, from the call until the file was durable.
  double seconds = 0;
  /// The caller was held up for this part of it, which is all unless the save was in the
  /// background.
  double stall_seconds = 0;
  /// The times of the phases are meant for people. Their names may change in any release.
  std::map<std::string, double> phase_seconds{};
  /// This is true if no floating-point tensor held a NaN or an infinity.
  bool finite = true;
  /// These replicated entries were not the same on all ranks, so each rank's copy is stored too.
  std::vector<std::string> differing{};
};

/// Says what to do when a background save is due and the one before is not done.
enum class WhenBusy { wait, skip };

struct Background {
  /// Copies steady tensors, such as parameters and optimizer state, after the call has returned.
  /// Call `fence` before they change.
  bool overlapped = false;
  WhenBusy when_busy = WhenBusy::wait;
  /// This rank's copy of the state takes no more than this. What does not fit is written before the
  /// call returns. By default, the ranks of a host share half of the memory that is free at the
  /// first save.
  std::optional<std::uint64_t> memory_bytes{};
};

/// Refers to a save that goes on in the background. Copies refer to the same save, and all calls
/// must come from the thread that started it.
///
/// Without MPI_THREAD_MULTIPLE the save communicates only during these calls. When all copies and
/// the State are gone, an unfinished save is abandoned and the file keeps what it had. So wait for
/// it before MPI is finalized.
class PendingSave {
 public:
  /// Makes one that has nothing to wait for.
  PendingSave() = default;

  /// Tells whether nothing is saved, because the save before was not done. The other calls then act
  /// on that earlier save.
  [[nodiscard]] bool skipped() const { return skipped_; }

  /// Returns when the tensors of an overlapped save may change. The call is local. Without it the
  /// save fails, and so it does if a write of any kind has reached a tensor before its copy was
  /// made. A rank whose steady tensors are all on a GPU needs no fence.
  void fence() const;

  /// Tells whether `wait` would return, or throw, at once. The call is collective.
  [[nodiscard]] bool ready() const;

  /// Returns when the file is durable, or throws why it is not. It gives the same result each time,
  /// and nothing if the save was skipped. The call is collective.
  std::optional<SaveReport> wait() const;  // NOLINT(modernize-use-nodiscard)

 private:
  friend class detail::BackgroundSave;

  std::shared_ptr<detail::BackgroundSave> save_;
  Communicator comm_ = Communicator::solo();
  bool skipped_ = true;
};

/// A strict load refuses a difference between the file and the program. A lenient one reports it.
enum class Match { strict, lenient };

/// Says when a load compares the tensors' checksums. It always does.
enum class Verify {
  /// The file is read once. If it proves damaged, live tensors have been overwritten by then.
  while_reading,
  /// The file is read twice, so that damage leaves live tensors untouched.
  first,
};

/// Says what the generators of a rank start from if the file was saved without that rank.
enum class NewRanks { fresh_streams, copy_rank_0 };

/// Says which value a setting gets, such as a learning rate or a sampler's seed, if the program now
/// starts with another than it did when it made the checkpoint.
enum class Settings {
  /// The checkpoint's value wins. The load warns, and lists it in `overwritten_settings`.
  saved,
  /// The program's value wins. The load is then not exact.
  new_ones,
};

struct LoadOptions {
  Io io = Io::automatic;
  /// Strict refuses another world size, if any per-rank entry is asked for.
  Match world = Match::strict;
  /// Strict refuses missing and unused entries. Lenient reports and skips them.
  Match keys = Match::strict;
  /// If this is not empty, only these tracked names are loaded. All else, in the state and in the
  /// file, is ignored.
  std::vector<std::string> only{};
  /// This maps names in the file to names in the state. `model/encoder` also renames all below it.
  std::map<std::string, std::string> renames{};
  Verify verify = Verify::while_reading;
  NewRanks new_ranks = NewRanks::fresh_streams;
  /// Refuses, before anything changes, a load whose report would not be exact.
  bool require_exact = false;
  IoTuning tuning{};
  Settings settings = Settings::saved;
  /// These entries keep what they have, as in `{"optimizer", "model.head", "*.bias"}`. A pattern is
  /// a shell's, and covers all below it. An optimizer's state goes with its parameter.
  std::vector<std::string> exclude{};
  /// Lenient converts between float16, bfloat16, float32 and float64. The tensors that need it are
  /// first read into memory of their own.
  Match dtypes = Match::strict;
};

/// Describes a load that has succeeded. It is the same on every rank, but for the times, and its
/// lists of names are sorted.
struct LoadReport {
  std::filesystem::path path{};
  Io io = Io::automatic;
  std::int64_t step = 0;
  int saved_world_size = 0;
  double seconds = 0;
  /// The times of the phases are meant for people. Their names may change in any release.
  std::map<std::string, double> phase_seconds{};
  /// These entries came back as they were saved.
  std::vector<std::string> restored{};
  /// These had to be fitted to other ranks than those that saved them.
  std::vector<std::string> remapped{};
  /// A rank asked for these, and the file does not have them. They are left as they were.
  std::vector<std::string> missing{};
  /// The file has these, and no rank asked for them.
  std::vector<std::string> unused{};
  /// These random generators are tracked. Any other starts over at each restart.
  std::vector<std::string> generators{};
  /// Each of these is a reason why the run will not go on exactly as the saved one would have.
  std::vector<std::string> inexact_because{};
  /// The program had changed these settings, and the load has set them back. Each has both values.
  std::vector<std::string> overwritten_settings{};
  /// `exclude` has matched these, in the file or in the state.
  std::vector<std::string> excluded{};
  /// These tensors had another type in the file.
  std::vector<std::string> converted{};

  [[nodiscard]] bool exact() const { return inexact_because.empty(); }
};

/// Writes `state` to `path`, whose directory must exist, and returns when the file is durable. The
/// call is collective, and every rank passes the same path and options. No other thread may change
/// a tracked object meanwhile.
///
/// Whatever fails, and whenever the job is killed, `path` holds either what it held before or the
/// whole new checkpoint. A failure is thrown on every rank. A job that is killed may leave a
/// temporary file, named `.relight-*.tmp`, in the directory.
SaveReport save(const Communicator& comm, const std::filesystem::path& path, const State& state,
                const SaveOptions& options = {});

/// Works like `save`, but returns once the state is copied, to memory that `state` keeps for the
/// next time. It refuses `Io::collective`.
///
/// A State has one save in flight. Its next save or load waits for that one, and throws its error
/// if `wait` has not. Saves to one path land in the order of their calls.
[[nodiscard]] PendingSave save_async(const Communicator& comm, const std::filesystem::path& path,
                                     const State& state, const SaveOptions& options = {},
                                     const Background& background = {});

/// Restores `state` from `path`, which is a file, or `RUN`, `RUN@best` and the like, as for
/// `find_checkpoint`. The call is collective, and every rank passes the same path and options.
///
/// Names, types, shapes and the world size are checked before anything changes, and a mismatch is
/// an IncompatibleError. Tensors are then filled and verified, and values and generators are set
/// last. An error that comes after the state has begun to change says so in its message.
LoadReport load(const Communicator& comm, const std::filesystem::path& path, State& state,
                const LoadOptions& options = {});

}  // namespace relight
