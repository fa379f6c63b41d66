#include "mpi/file.hpp"

#include <cstdlib>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "comm/agreement.hpp"
#include "mpi/group.hpp"

namespace relight::detail {
namespace {

/// A descriptor of the file whose number is the same on every rank.
File common_descriptor(Group& group, const File& file) {
  std::optional<File> alias;
  std::uint64_t number = 0;
  while (true) {
    alias.reset();
    on_all(group, [&] {
      alias = file.duplicate(static_cast<int>(number));
      number = static_cast<std::uint64_t>(alias->descriptor());
    });
    if (group.all_equal(number) && alias) return *std::move(alias);
    group.all_reduce({&number, 1}, Group::Reduction::max);
  }
}

/// For shared file pointers, which we never use, Open MPI makes files beside the one that it opens.
/// A kill leaves them there, and two hosts that meet one of a name that was used before may hang.
/// It reads this variable when the process first opens a file.
void do_without_lock_files() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): MPI has no other way to choose a component
  [[maybe_unused]] static const int once =
      ::setenv("OMPI_MCA_sharedfp", "^lockedfile,individual", 0);
}

}  // namespace

MpiFile::MpiFile(Group& group, MPI_Comm comm, const File& file, const IoTuning& tuning,
                 bool writing)
    : group_(group),
      comm_(comm),
      file_(file),
      writing_(writing),
      name_(file.path()),
      watchdog_(tuning.collective_timeout,
                cat("rank ", group.rank(), ": MPI-IO on ", quote(file.path()), " has hung for ",
                    tuning.collective_timeout.count(), " ms, probably because a rank failed. ",
                    "Aborting; earlier checkpoints are intact.")) {
  do_without_lock_files();
  // By now a path that is read may name another file, and under /proc no lock file can be made.
  // And ROMIO takes what comes before a colon for a file system's name.
  if (!writing || name_.find(':') != std::string::npos) {
    alias_ = common_descriptor(group, file);
    name_ = cat("/proc/self/fd/", alias_->descriptor());
  }
  MPI_Info_create(&hints_);
  for (const auto& [key, value] : tuning.hints) MPI_Info_set(hints_, key.c_str(), value.c_str());
}

MpiFile::~MpiFile() { MPI_Info_free(&hints_); }

void MpiFile::together(const std::function<void()>& step) {
  on_all(group_, [&] {
    try {
      step();
    } catch (const IoError&) {
      rethrow_with(quote(file_.path()) + likely_cause());
    }
  });
  watchdog_.note_progress();
}

std::string MpiFile::likely_cause() const {
  try {
    if (writing_) file_.sync();
    static_cast<void>(File(file_.path(), O_RDONLY).read_at(0, 1));
    return "";
  } catch (const Error& error) {
    return cat(" (", error.what(), ")");
  }
}

void MpiFile::move(Range range, char* bytes) {
  if (handle_ == MPI_FILE_NULL) {
    // It counts as open only if it is on all ranks.
    MPI_File opened = MPI_FILE_NULL;
    together([&] {
      const int mode = writing_ ? MPI_MODE_RDWR : MPI_MODE_RDONLY;
      check_mpi(MPI_File_open(comm_, name_.c_str(), mode, hints_, &opened), "MPI_File_open");
    });
    handle_ = opened;
  }
  together([&] {
    char unused = 0;
    char* memory = range.size() > 0 ? bytes : &unused;
    const auto offset = static_cast<MPI_Offset>(range.begin);
    const auto count = static_cast<int>(range.size());
    MPI_Status status;
    if (writing_) {
      check_mpi(MPI_File_write_at_all(handle_, offset, memory, count, MPI_BYTE, &status),
                "MPI_File_write_at_all");
    } else {
      check_mpi(MPI_File_read_at_all(handle_, offset, memory, count, MPI_BYTE, &status),
                "MPI_File_read_at_all");
    }
  });
  start_writeback(range);
}

void MpiFile::close() {
  if (handle_ != MPI_FILE_NULL)
    together([&] { check_mpi(MPI_File_close(&handle_), "MPI_File_close"); });
}

void MpiFile::start_writeback(Range range) const {
  // Small ranges share their pages with others, which would be written again and again.
  if (writing_ && range.size() >= (256 << 10)) file_.start_writeback(range.begin, range.size());
}

}  // namespace relight::detail
