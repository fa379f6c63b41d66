#include "mpi/collective.hpp"

#include <map>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "format/hdf5.hpp"
#include "mpi/watchdog.hpp"
#include "state/tensor_bytes.hpp"
#include "transfer/aggregation.hpp"

namespace relight::detail {
namespace {

using h5::check;
using h5::Handle;

Handle access_list(MPI_Comm comm, const IoTuning& tuning) {
  Handle list = h5::property_list(H5P_FILE_ACCESS);
  MPI_Info info = MPI_INFO_NULL;
  MPI_Info_create(&info);
  for (const auto& [key, value] : tuning.hints) MPI_Info_set(info, key.c_str(), value.c_str());
  const herr_t status = H5Pset_fapl_mpio(list, comm, info);
  MPI_Info_free(&info);
  check(status, "use MPI-IO");
  // Collective metadata writes stay off: with them, a full disk hangs every rank.
  check(H5Pset_libver_bounds(list, H5F_LIBVER_V110, H5F_LIBVER_V110), "set the version");
  return list;
}

/// ROMIO takes what comes before a colon for a file system's name. Such a file is opened through
/// its descriptor, whose number must then be the same on every rank.
std::optional<File> alias_if_needed(Group& group, const File& file) {
  std::optional<File> alias;
  if (file.path().native().find(':') == std::string::npos) return alias;
  std::uint64_t number = 0;
  while (true) {
    alias.reset();
    on_all(group, [&] {
      alias = file.duplicate(static_cast<int>(number));
      number = static_cast<std::uint64_t>(alias->descriptor());
    });
    if (group.all_equal(number)) return alias;
    group.all_reduce({&number, 1}, Group::Reduction::max);
  }
}

/// All ranks take part in every call on a dataset, with or without bytes of their own.
class OpenDataset {
 public:
  OpenDataset(hid_t file, const Region& region, bool writing)
      : writing_(writing),
        path_(region.dataset),
        action_(cat(writing ? "write " : "read ", path_)),
        dataset_(H5Dopen2(file, path_.c_str(), H5P_DEFAULT), H5Dclose, action_),
        type_(H5Dget_type(dataset_), H5Tclose, action_),
        space_(H5Dget_space(dataset_), H5Sclose, action_) {
    check(H5Pset_dxpl_mpio(options_, H5FD_MPIO_COLLECTIVE), action_);
    // Buffers and selections are sized by the index.
    if (H5Tget_size(type_) != element_bytes(region.dtype) ||
        std::cmp_not_equal(H5Sget_simple_extent_ndims(space_), region.shape.size())) {
      throw DamagedError(cat(path_, " does not match the index"));
    }
  }

  [[nodiscard]] const std::string& path() const { return path_; }

  /// `bytes` are those of the boxes, one after the other. There may be none.
  void move(std::span<const Box> boxes, char* bytes) {
    const Handle memory_space = select(boxes);
    char unused = 0;
    if (boxes.empty()) bytes = &unused;
    check(writing_ ? H5Dwrite(dataset_, type_, memory_space, space_, options_, bytes)
                   : H5Dread(dataset_, type_, memory_space, space_, options_, bytes),
          action_);
    std::uint32_t local_cause = 0;
    std::uint32_t global_cause = 0;
    check(H5Pget_mpio_no_collective_cause(options_, &local_cause, &global_cause), action_);
    if (global_cause != H5D_MPIO_COLLECTIVE) {
      throw IoError(cat("HDF5 would not ", action_, " collectively (cause ", global_cause, ")"));
    }
  }

  void close() { dataset_.close(); }

 private:
  /// Returns the dataspace of the memory.
  Handle select(std::span<const Box> boxes) {
    check(H5Sselect_none(space_), action_);
    std::uint64_t elements = 0;
    for (const Box& box : boxes) {
      const std::vector<hsize_t> start(box.offset.begin(), box.offset.end());
      const std::vector<hsize_t> count(box.extent.begin(), box.extent.end());
      const H5S_seloper_t operation = elements == 0 ? H5S_SELECT_SET : H5S_SELECT_OR;
      check(count.empty() ? H5Sselect_all(space_)
                          : H5Sselect_hyperslab(space_, operation, start.data(), nullptr,
                                                count.data(), nullptr),
            action_);
      elements += element_count(box.extent);
    }
    Handle memory_space =
        h5::dataspace({std::max<std::int64_t>(static_cast<std::int64_t>(elements), 1)});
    if (boxes.empty()) check(H5Sselect_none(memory_space), action_);
    return memory_space;
  }

  bool writing_;
  std::string path_;
  std::string action_;
  Handle dataset_;
  Handle type_;
  Handle space_;
  Handle options_ = h5::property_list(H5P_DATASET_XFER);
};

class CollectiveMover {
 public:
  CollectiveMover(Group& group, MPI_Comm comm, const File& file, const IoTuning& tuning,
                  Transfer& transfer)
      : group_(group),
        posix_file_(file),
        path_(file.path()),
        alias_(alias_if_needed(group, file)),
        transfer_(transfer),
        watchdog_(tuning.collective_timeout,
                  cat("rank ", group.rank(), ": MPI-IO on ", quote(path_), " has hung for ",
                      tuning.collective_timeout.count(), " ms, probably because a rank failed. ",
                      "Aborting; earlier checkpoints are intact.")) {
    together([&] {
      const std::string name =
          alias_ ? cat("/proc/self/fd/", alias_->descriptor()) : path_.native();
      file_ = Handle(H5Fopen(name.c_str(), transfer.writing() ? H5F_ACC_RDWR : H5F_ACC_RDONLY,
                             access_list(comm, tuning)),
                     H5Fclose, "open the file");
    });
  }

  void run() {
    move_in_place();
    move_aggregated(group_, static_cast<std::size_t>(group_.size()),
                    std::bind_front(&CollectiveMover::move_windows, this), nullptr, transfer_);
    together([&] {
      if (dataset_) dataset_->close();
    });
    together([&] { file_.close(); });
  }

 private:
  /// A rank that went on after a failure could leave the others waiting inside MPI-IO.
  void together(const std::function<void()>& step) {
    on_all(group_, [&] {
      try {
        step();
      } catch (const IoError&) {
        rethrow_with(quote(path_));
      }
    });
    watchdog_.note_progress();
  }

  OpenDataset& dataset_of(const Region& region) {
    if (!dataset_ || dataset_->path() != region.dataset) {
      together([&] {
        if (dataset_) dataset_->close();
        dataset_ = std::make_unique<OpenDataset>(file_, region, transfer_.writing());
      });
    }
    return *dataset_;
  }

  void move_in_place() {
    // By dataset, since the ranks' rows share theirs.
    std::vector<const Region*> firsts;
    std::map<std::string_view, std::vector<Chunk>> chunks;
    for (const Region& region : transfer_.regions()) {
      if (region.route == Route::in_place && chunks.try_emplace(region.dataset).second)
        firsts.push_back(&region);
    }
    for (std::size_t i = 0; i < transfer_.pieces().size(); ++i) {
      const Region& region = transfer_.region_of(transfer_.pieces()[i]);
      if (region.route != Route::in_place) continue;
      std::ranges::move(plan_chunks(i, transfer_.pieces()[i], region),
                        std::back_inserter(chunks[region.dataset]));
    }
    std::vector<std::uint64_t> calls;
    calls.reserve(firsts.size());
    for (const Region* region : firsts) calls.push_back(chunks[region->dataset].size());
    group_.all_reduce(calls, Group::Reduction::max);

    for (std::size_t i = 0; i < firsts.size(); ++i) {
      OpenDataset& dataset = dataset_of(*firsts[i]);
      const std::vector<Chunk>& own = chunks[firsts[i]->dataset];
      for (const Chunk& chunk : own) together([&] { move_chunk(dataset, chunk); });
      for (std::size_t call = own.size(); call < calls[i]; ++call)
        together([&] { dataset.move({}, nullptr); });
    }
  }

  void move_chunk(OpenDataset& dataset, const Chunk& chunk) {
    const Piece& piece = transfer_.pieces()[chunk.slice.piece];
    const Range positions = chunk.slice.positions;
    bool has_taken_part = false;
    const auto move_and_note = [&](char* bytes) {
      has_taken_part = true;
      dataset.move({&chunk.box, 1}, bytes);
      const Strided layout = piece.in_file(transfer_.region_of(piece));
      start_writeback({static_cast<std::uint64_t>(layout.offset_at(positions.begin)),
                       static_cast<std::uint64_t>(layout.offset_at(positions.end - 1)) + 1});
      transfer_.note_piece(chunk.slice.piece, layout, positions, bytes);
    };
    const TensorBytes memory(piece.memory);
    try {
      if (transfer_.writing()) {
        move_and_note(const_cast<char*>(memory.read(positions, staging_).data()));
      } else {
        memory.fill(positions, staging_, move_and_note);
      }
    } catch (...) {
      // Memory or a device has failed, and the others are waiting inside MPI-IO.
      if (!has_taken_part) dataset.move({}, nullptr);
      throw;
    }
  }

  /// One call for each region that the round touches.
  void move_windows(std::span<const Window> round, const Window* own, char* bytes,
                    Outcome& outcome) {
    outcome.agree(group_);
    std::map<std::size_t, Range> own_ranges;
    for (const Window& window : round) {
      for (const Window::Part& part : window.parts) {
        Range& range = own_ranges[part.region];
        if (&window == own) range = part.file_range;
      }
    }
    for (const auto& [number, range] : own_ranges) {
      const Region& region = transfer_.regions()[number];
      OpenDataset& dataset = dataset_of(region);
      char* start = range.size() > 0 ? bytes + (range.begin - own->file_range().begin) : nullptr;
      together([&] { dataset.move(boxes_in_dataset(region, range), start); });
    }
    if (own != nullptr) start_writeback(own->file_range());
  }

  /// MPI-IO leaves it all to the final sync. This helps wherever its writer shares our host.
  void start_writeback(Range range) const {
    // Small ranges share their pages with others, which would be written again and again.
    if (transfer_.writing() && range.size() >= (256 << 10))
      posix_file_.start_writeback(range.begin, range.size());
  }

  Group& group_;
  const File& posix_file_;
  const std::filesystem::path& path_;
  std::optional<File> alias_;
  Transfer& transfer_;
  h5::QuietErrors quiet_;
  /// Outlives the file, whose closing can hang too.
  Watchdog watchdog_;
  Handle file_;
  std::unique_ptr<OpenDataset> dataset_;
  Buffer staging_;
};

}  // namespace

void MpiIo::move(Group& group, const File& file, const IoTuning& tuning, Transfer& transfer) const {
  const auto is_moved = [](const Region& region) { return region.route != Route::none; };
  if (std::ranges::any_of(transfer.regions(), is_moved))
    CollectiveMover(group, comm_, file, tuning, transfer).run();
}

void MpiIo::check_hints(const IoTuning& tuning) const {
  for (const auto& [key, value] : tuning.hints) {
    if (key.empty() || value.empty() || key.size() >= MPI_MAX_INFO_KEY ||
        value.size() >= MPI_MAX_INFO_VAL || (key + value).find('\0') != std::string::npos) {
      throw UsageError(cat("the hint ", quote(key), " has an empty or overlong name or value"));
    }
  }
}

}  // namespace relight::detail
