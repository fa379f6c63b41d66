#include "mpi/collective.hpp"

#include <map>
#include <ranges>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "comm/shuffle.hpp"
#include "format/hdf5.hpp"
#include "mpi/file.hpp"
#include "state/tensor_bytes.hpp"
#include "transfer/aggregation.hpp"

namespace relight::detail {
namespace {

using h5::check;
using h5::Handle;

Handle access_list(const MpiFile& file) {
  Handle list = h5::property_list(H5P_FILE_ACCESS);
  check(H5Pset_fapl_mpio(list, file.comm(), file.hints()), "use MPI-IO");
  // Collective metadata writes stay off: with them, a full disk hangs every rank.
  check(H5Pset_libver_bounds(list, H5F_LIBVER_V110, H5F_LIBVER_V110), "set the version");
  return list;
}

/// All ranks take part in every call on a dataset, with or without bytes of their own.
class OpenDataset {
 public:
  /// `region` is one that this rank has there, if it has any.
  OpenDataset(hid_t file, std::string path, const Region* region, bool writing)
      : writing_(writing),
        path_(std::move(path)),
        action_(cat(writing ? "write " : "read ", path_)),
        dataset_(H5Dopen2(file, path_.c_str(), H5P_DEFAULT), H5Dclose, action_),
        type_(H5Dget_type(dataset_), H5Tclose, action_),
        space_(H5Dget_space(dataset_), H5Sclose, action_) {
    check(H5Pset_dxpl_mpio(options_, H5FD_MPIO_COLLECTIVE), action_);
    // Buffers and selections are sized by the index.
    if (region != nullptr &&
        (H5Tget_size(type_) != element_bytes(region->dtype) ||
         std::cmp_not_equal(H5Sget_simple_extent_ndims(space_), region->extents().size()))) {
      throw DamagedError(cat(path_, " does not match the index"));
    }
  }

  /// Without a box, this rank only takes part.
  void move(const Box* box, char* bytes) {
    const Handle memory_space = select(box);
    char unused = 0;
    if (box == nullptr) bytes = &unused;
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
  Handle select(const Box* box) {
    if (box == nullptr) {
      Handle nothing = h5::dataspace({1});
      check(H5Sselect_none(nothing), action_);
      check(H5Sselect_none(space_), action_);
      return nothing;
    }
    const std::vector<hsize_t> start(box->offset.begin(), box->offset.end());
    const std::vector<hsize_t> count(box->extent.begin(), box->extent.end());
    check(H5Sselect_hyperslab(space_, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr),
          action_);
    return h5::dataspace({static_cast<std::int64_t>(element_count(box->extent))});
  }

  bool writing_;
  std::string path_;
  std::string action_;
  Handle dataset_;
  Handle type_;
  Handle space_;
  Handle options_ = h5::property_list(H5P_DATASET_XFER);
};

/// Moves the regions that are routed in place, which are the large ones, as hyperslabs.
class DatasetMover {
 public:
  DatasetMover(Group& group, MpiFile& file, Transfer& transfer)
      : group_(group), mpi_file_(file), transfer_(transfer) {}

  void run() {
    together([&] {
      file_ = Handle(
          H5Fopen(mpi_file_.name().c_str(), transfer_.writing() ? H5F_ACC_RDWR : H5F_ACC_RDONLY,
                  access_list(mpi_file_)),
          H5Fclose, "open the file");
    });
    // A rank that left alone would close the file alone, which is collective.
    agreeing(group_, [&](Group& ranks) { move_in_place(ranks); });
    together([&] { dataset_->close(); });
    together([&] { file_.close(); });
  }

 private:
  void together(const std::function<void()>& step) { mpi_file_.together(step); }

  /// What this rank moves in one dataset. The ranks' rows share theirs.
  struct Share {
    const Region* region = nullptr;
    std::vector<Chunk> chunks{};
  };

  void move_in_place(Group& ranks) {
    std::map<std::string, Share> shares;
    for (std::size_t i = 0; i < transfer_.pieces().size(); ++i) {
      const Region& region = transfer_.region_of(transfer_.pieces()[i]);
      if (region.route != Route::in_place) continue;
      Share& share = shares.try_emplace(region.dataset(), Share{&region}).first->second;
      std::ranges::move(plan_chunks(i, transfer_.pieces()[i], region),
                        std::back_inserter(share.chunks));
    }
    const auto own_paths = std::views::keys(shares);
    const std::vector<std::string> paths =
        union_of(ranks, std::vector<std::string>(own_paths.begin(), own_paths.end()));
    std::vector<std::uint64_t> calls;
    calls.reserve(paths.size());
    for (const std::string& path : paths) calls.push_back(shares[path].chunks.size());
    ranks.all_reduce(calls, Group::Reduction::max);

    for (std::size_t i = 0; i < paths.size(); ++i) {
      const Share& own = shares.at(paths[i]);
      together([&] {
        if (dataset_) dataset_->close();
        dataset_ = std::make_unique<OpenDataset>(file_, paths[i], own.region, transfer_.writing());
      });
      for (const Chunk& chunk : own.chunks) together([&] { move_chunk(*dataset_, chunk); });
      for (std::size_t call = own.chunks.size(); call < calls[i]; ++call)
        together([&] { dataset_->move(nullptr, nullptr); });
    }
  }

  void move_chunk(OpenDataset& dataset, const Chunk& chunk) {
    const Piece& piece = transfer_.pieces()[chunk.slice.piece];
    const Range positions = chunk.slice.positions;
    bool has_taken_part = false;
    const auto move_and_note = [&](char* bytes) {
      has_taken_part = true;
      dataset.move(&chunk.box, bytes);
      const Strided layout = piece.in_file(transfer_.region_of(piece));
      mpi_file_.start_writeback(
          {static_cast<std::uint64_t>(layout.offset_at(positions.begin)),
           static_cast<std::uint64_t>(layout.offset_at(positions.end - 1)) + 1});
      transfer_.note_piece(chunk.slice.piece, layout, positions, bytes);
    };
    const TensorBytes memory(piece.memory());
    try {
      if (transfer_.writing()) {
        move_and_note(const_cast<char*>(memory.read(positions, staging_).data()));
      } else {
        memory.fill(positions, staging_, move_and_note);
      }
    } catch (...) {
      // Memory or a device has failed, and the others are waiting inside MPI-IO.
      if (!has_taken_part) dataset.move(nullptr, nullptr);
      throw;
    }
  }

  Group& group_;
  MpiFile& mpi_file_;
  Transfer& transfer_;
  h5::QuietErrors quiet_;
  Handle file_;
  std::unique_ptr<OpenDataset> dataset_;
  Buffer staging_;
};

/// Moves all other regions by windows, whose cost does not depend on how many tensors they hold.
void move_windows(Group& group, const Aggregators& aggregators, MpiFile& file, Transfer& transfer) {
  const auto move_round = [&](const Window* own, char* bytes, Outcome& outcome) {
    std::vector<Range> extents;
    if (own != nullptr) outcome.attempt([&] { extents = own->extents(); });
    outcome.agree(group);
    std::uint64_t calls = extents.size();
    group.all_reduce({&calls, 1}, Group::Reduction::max);
    const std::uint64_t start = own != nullptr ? own->start() : 0;
    for (const Range& extent : extents) file.move(extent, bytes + (extent.begin - start));
    for (std::size_t call = extents.size(); call < calls; ++call) file.move({}, nullptr);
  };
  try {
    agreeing(group, [&](Group& ranks) {
      const WindowPlan plan(ranks, aggregators, transfer.regions(), transfer.pieces());
      move_aggregated(ranks, plan, move_round, transfer);
    });
  } catch (const Error&) {
    file.close();  // all ranks are here
    throw;
  }
  file.close();
}

}  // namespace

void MpiIo::move(Group& group, const Aggregators& aggregators, const File& file,
                 const IoTuning& tuning, Transfer& transfer) const {
  const auto has = [&](Route route) {
    return group.any(std::ranges::count(transfer.regions(), route, &Region::route) > 0);
  };
  const bool has_datasets = has(Route::in_place);
  if (!has_datasets && !has(Route::aggregated)) return;
  MpiFile mpi_file(group, comm_, file, tuning, transfer.writing());
  if (has_datasets) DatasetMover(group, mpi_file, transfer).run();
  move_windows(group, aggregators, mpi_file, transfer);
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
