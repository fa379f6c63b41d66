#include "checkpoint/save.hpp"

#include <fcntl.h>

#include "base/clock.hpp"
#include "base/directory.hpp"
#include "base/file_system.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "checkpoint/own_row.hpp"
#include "checkpoint/regions.hpp"
#include "comm/agreement.hpp"
#include "format/sealed_file.hpp"
#include "io/movers.hpp"
#include "rng/process_generators.hpp"
#include "state/json.hpp"
#include "state/walk.hpp"

namespace relight {
namespace detail {
namespace {

/// One save, phase by phase. Every phase ends with the ranks in agreement.
class Save {
 public:
  Save(Group& group, const std::filesystem::path& path, const SaveOptions& options,
       const SaveExtras& extras)
      : group_(group), path_(path), options_(options), extras_(extras) {}

  SaveReport run(const State& state) {
    const Stopwatch stopwatch;
    const auto phase = [&](const char* name, const std::function<void()>& work) {
      const Stopwatch clock;
      work();
      report_.phase_seconds[name] = clock.seconds();
    };
    phase("describe", [&] { describe(state); });
    phase("collect", [&] { collect_rows_and_values(); });
    phase("create", [&] { create_temporary(); });
    std::optional<SharedFile> file;
    phase("write", [&] {
      write_data(file.emplace(group_, temporary_path_, Direction::write, options_.io,
                              options_.tuning, Likeness{report_.file_bytes}));
    });
    phase("sync", [&] { file->sync_and_close(); });
    if (file->needs_read_back()) phase("read_back", [&] { read_back(); });
    phase("commit", [&] { on_root(group_, [&] { commit(); }); });
    report_.path = path_;
    report_.differing = {differing_.begin(), differing_.end()};
    report_.seconds = stopwatch.seconds();
    return report_;
  }

 private:
  void describe(const State& state) {
    on_all(group_, [&] {
      check_file_path(path_);
      check_io_options(group_, options_.io, options_.tuning);
      require_no_random_scope();
      snapshot_ = Snapshot::take(all_tracked(state));
    });
    Packer arguments;
    arguments.put(path_.native())
        .put(options_.io)
        .put(options_.step)
        .put(options_.compare_replicas);
    require_same(group_, arguments.bytes(), "path, step and options to a save");

    update_plan(group_, snapshot_, StateAccess::last_plan(state));
    plan_ = StateAccess::last_plan(state);
    differing_ = differing_entries(group_, snapshot_, *plan_, options_.compare_replicas);
    std::vector<std::string> news;
    for (const std::string& name : differing_) {
      if (plan_->known_to_differ.insert(name).second) news.push_back(name);
    }
    if (!news.empty() && group_.is_root()) {
      log_warning("these replicated entries differ between ranks, so each rank's copy is stored: " +
                  list_some(news));
    }
  }

  /// Every rank learns where each row goes. Rank 0 gets each replicated value from one holder.
  void collect_rows_and_values() {
    std::string own_values;
    on_all(group_, [&] {
      own_row_ = OwnRow(snapshot_, differing_);
      Value::Map values;
      for (std::size_t i = 0; i < snapshot_.values.size(); ++i) {
        DeclaredValue& value = snapshot_.values[i];
        if (value.per_rank || plan_->own_values[i].holder != 0) continue;
        values.emplace(value.name, std::move(value.value));
      }
      if (!values.empty()) own_values = to_json(std::move(values));
    });
    values_by_rank_ = group_.gather(own_values);

    std::vector<std::uint64_t> sizes(3 * static_cast<std::size_t>(group_.size()));
    std::ranges::copy(std::array<std::uint64_t, 3>{own_row_.document.size(), own_row_.tensor_bytes,
                                                   own_row_.tensors.size()},
                      &sizes[3 * self_]);
    group_.all_reduce(sizes, Group::Reduction::sum);
    for (std::size_t i = 0; i < sizes.size(); i += 3) {
      rows_.push_back({{document_bytes_, sizes[i]}, {row_tensor_bytes_, sizes[i + 1]}});
      row_tensor_counts_.push_back(sizes[i + 2]);
      document_bytes_ += sizes[i];
      row_tensor_bytes_ += sizes[i + 1];
    }
  }

  [[nodiscard]] std::string encode_summary() const {
    return to_json(
        Summary{options_.step, group_.size(), report_.finite, unix_time(), extras_.run_summary}
            .to_value());
  }

  /// Only on rank 0.
  const Layout& update_layout() {
    Value::Map values;
    for (const std::string& json : values_by_rank_) {
      if (!json.empty()) values.merge(from_json(json).map());
    }
    EntryLists entries = plan_->entries;
    entries.differing = {differing_.begin(), differing_.end()};
    sections_ = {{dataset::values, to_json(std::move(values))},
                 {dataset::entries, to_json(entries.to_value())},
                 {dataset::summary, encode_summary()}};
    if (!extras_.config.is_null()) sections_[dataset::config] = to_json(extras_.config);
    if (!extras_.provenance.is_null()) sections_[dataset::provenance] = to_json(extras_.provenance);

    LayoutRequest request{plan_->tensors, plan_->originals, group_.size(),
                          options_.tuning.alignment_bytes};
    request.needs = {{dataset::rank_documents, document_bytes_},
                     {dataset::rank_tensors, row_tensor_bytes_}};
    for (const auto& [path, bytes] : sections_) request.needs[path] = bytes.size();
    // The summary is written again when the data is known, and may be a little longer then.
    request.needs[dataset::summary] += 64;
    if (!plan_->layout || !plan_->layout->serves(request)) plan_->layout = lay_out(request);
    return *plan_->layout;
  }

  void create_temporary() {
    const std::string message = from_root(group_, [&] {
      std::error_code ignored;
      if (std::filesystem::is_directory(path_, ignored)) throw_io("write", path_, EISDIR);
      layout_ = &update_layout();
      const std::filesystem::path& temporary = temporary_.emplace(path_).path();
      try {
        File file = create_file(temporary, Striping::from_hints(options_.tuning.hints));
        if (!file.preallocate(layout_->file_bytes) &&
            !std::exchange(plan_->warned_of_preallocation, true)) {
          log_warning(cat("the file system of ", quote(path_), " cannot reserve space, ",
                          "so a full disk will show only while writing"));
        }
        write_hdf5_metadata(file, *layout_);
        file.close();
      } catch (const IoError&) {
        rethrow_with(cat("cannot save ", quote(path_)));
      }
      Packer out;
      out.put(temporary.native()).put(layout_->file_bytes).put(layout_->tensor_offsets);
      out.put(layout_->datasets.at(dataset::rank_documents).offset);
      return out.put(layout_->datasets.at(dataset::rank_tensors).offset).take();
    });

    Unpacker in(message);
    temporary_path_ = in.get_text();
    report_.file_bytes = in.get<std::uint64_t>();
    const std::vector<std::uint64_t> offsets = in.get_vector<std::uint64_t>();
    for (std::size_t i = 0; i < offsets.size(); ++i) plan_->tensors[i].offset = offsets[i];
    const auto documents_offset = in.get<std::uint64_t>();
    regions_ = FileRegions(plan_->tensors, rows_, documents_offset, in.get<std::uint64_t>());
  }

  void route_regions(Io io) {
    const auto route = [&](std::size_t number, Grain grain) {
      Region& region = regions_.all[number];
      if (region.file_range().size() > 0) region.route = route_for(io, grain);
    };
    for (std::size_t i = 0; i < plan_->tensors.size(); ++i) {
      if (plan_->originals[i] == i) route(i, plan_->grains[i]);
    }
    for (std::size_t rank = 0; rank < rows_.size(); ++rank) {
      route(regions_.of_document(rank), grain_of(rows_[rank].document.size, 1, 1));
      const std::uint64_t count = row_tensor_counts_[rank];
      route(regions_.of_rank_tensors(rank), grain_of(rows_[rank].tensors.size, count, count));
    }
  }

  std::vector<Piece> own_pieces() {
    std::vector<Piece> pieces;
    for (std::size_t i = 0; i < snapshot_.tensors.size(); ++i) {
      const DeclaredTensor& tensor = snapshot_.tensors[i];
      const SavePlan::Own& own = plan_->own_tensors[i];
      if (!own.tensor || plan_->originals[*own.tensor] != *own.tensor) continue;
      // Holders share the writing only of copies known to be equal, so a file never holds a mix.
      const bool equal = options_.compare_replicas && !differing_.contains(tensor.name);
      for (std::size_t k = 0; k < tensor.shards.size(); ++k) {
        const Holding& holding = own.holdings[k];
        if (!equal && holding.holder != 0) continue;
        pieces.push_back({*own.tensor, box_of(tensor.shards[k]), tensor.shards[k].tensor,
                          holding.holder, equal ? holding.holders : 1});
      }
    }
    pieces.push_back(piece_in_row(regions_.of_document(self_), 0, view_of_text(own_row_.document)));
    for (const OwnRow::Placed& placed : own_row_.tensors) {
      pieces.push_back(piece_in_row(regions_.of_rank_tensors(self_), placed.offset, placed.tensor));
    }
    return pieces;
  }

  void write_data(SharedFile& file) {
    report_.io = file.io();
    route_regions(file.io());
    Written written = write_regions(file, regions_.all, own_pieces());
    crcs_ = std::move(written.crcs);
    report_.finite = written.finite;
  }

  void read_back() {
    std::vector<std::size_t> written;
    for (std::size_t i = 0; i < regions_.all.size(); ++i) {
      regions_.all[i].crc = crcs_[i];
      if (regions_.all[i].route != Route::none) written.push_back(i);
    }
    SharedFile file(group_, temporary_path_, Direction::read, Io::direct, options_.tuning,
                    Likeness{report_.file_bytes});
    const std::vector<std::size_t> wrong = verify_regions(file, regions_.all, written);
    if (wrong.empty()) return;
    throw IoError(cat("cannot save ", quote(path_),
                      ": MPI-IO reported no error, but did not write ",
                      list_some(regions_.labels(wrong))));
  }

  /// Only on rank 0. The name comes last, so whatever has the name is whole.
  void commit() {
    for (std::size_t i = 0; i < plan_->tensors.size(); ++i) {
      plan_->tensors[i].crc = crcs_[plan_->originals[i]];
    }
    for (std::size_t rank = 0; rank < rows_.size(); ++rank) {
      rows_[rank].document.crc = crcs_[regions_.of_document(rank)];
      rows_[rank].tensors.crc = crcs_[regions_.of_rank_tensors(rank)];
    }
    sections_[dataset::index] = encode_index(plan_->tensors, layout_->index_widths);
    sections_[dataset::rank_rows] = encode_rank_rows(rows_);
    sections_[dataset::step] = Packer().put(options_.step).take();
    sections_[dataset::summary] = encode_summary();

    // Opened anew, so that an NFS client drops pages that other hosts have written to since.
    File file(temporary_path_, O_RDWR);
    if (report_.io == Io::collective) check_hdf5_metadata(file, *layout_);
    seal_file(file, *layout_, sections_);
    file.sync();
    file.close();
    if (extras_.before_commit) extras_.before_commit(report_.finite);
    if (temporary_) temporary_->replace_target();
  }

  Group& group_;
  std::size_t self_ = static_cast<std::size_t>(group_.rank());
  const std::filesystem::path& path_;
  const SaveOptions& options_;
  const SaveExtras& extras_;
  SaveReport report_;

  Snapshot snapshot_;
  std::shared_ptr<SavePlan> plan_;
  NameSet differing_;
  OwnRow own_row_;
  std::vector<RankRow> rows_;
  std::vector<std::uint64_t> row_tensor_counts_;
  std::uint64_t document_bytes_ = 0;
  std::uint64_t row_tensor_bytes_ = 0;
  std::filesystem::path temporary_path_;
  FileRegions regions_;
  std::vector<std::uint32_t> crcs_;

  // Only on rank 0.
  std::vector<std::string> values_by_rank_;
  Sections sections_;
  const Layout* layout_ = nullptr;
  std::optional<TemporaryName> temporary_;
};

}  // namespace

void check_file_path(const std::filesystem::path& path) {
  if (!path.has_filename() || path.native().find('\0') != std::string::npos) {
    throw UsageError(cat(quote(path), " is not the name of a file"));
  }
}

SaveReport save_file(Group& group, const std::filesystem::path& path, const State& state,
                     const SaveOptions& options, const SaveExtras& extras) {
  return Save(group, path, options, extras).run(state);
}

}  // namespace detail

SaveReport save(const Communicator& comm, const std::filesystem::path& path, const State& state,
                const SaveOptions& options) {
  return detail::with_group(
      comm, [&](detail::Group& group) { return detail::save_file(group, path, state, options); });
}

}  // namespace relight
