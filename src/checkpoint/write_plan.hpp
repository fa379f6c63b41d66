#pragma once

#include <functional>
#include <string>
#include <vector>

#include "checkpoint/regions.hpp"
#include "checkpoint/save_plan.hpp"
#include "format/file_builder.hpp"
#include "relight/checkpoint.hpp"

namespace relight::detail {

/// What a rank saves of its own: its per-rank entries, and its copies of those that differ.
struct OwnRow {
  struct Placed {
    Shard shard;
    bool is_reserved;
  };

  OwnRow() = default;
  /// Takes the per-rank values out of the snapshot.
  OwnRow(Snapshot& snapshot, const NameSet& differing);

  std::string document;
  /// Back to back, and none of them empty.
  std::vector<Placed> tensors;
  std::uint64_t tensor_bytes = 0;
};

/// Runs work that calls HDF5 on a thread that may.
using Hdf5Thread = std::function<void(const std::function<void()>&)>;

/// Where each byte of one save goes, and which rank writes it. It touches no file.
class WritePlan {
 public:
  /// What only rank 0 needs.
  struct Metadata {
    Summary summary{};
    /// Null values are left out.
    Value config{};
    Value provenance{};
    std::uint64_t alignment_bytes = 4096;
  };

  /// Collective. Takes the values out of the snapshot.
  WritePlan(Group& group, Snapshot& snapshot, SavePlan& plan, NameSet differing,
            const Metadata& metadata, const Hdf5Thread& hdf5_thread);

  [[nodiscard]] std::uint64_t file_bytes() const { return file_bytes_; }
  /// Those that this rank holds a box of, and its row.
  std::span<Region> regions() { return regions_; }
  /// What rank 0 writes apart from the regions.
  [[nodiscard]] const std::vector<Range>& metadata() const { return metadata_; }
  /// Lists and routes the regions, and returns this rank's pieces of them. With `in_turns`, each
  /// equal box on devices comes from the one holder that has downloaded it.
  std::vector<Piece> plan_pieces(Io io, bool compared, bool in_turns);

  // Only on rank 0.
  [[nodiscard]] const Layout& layout() const { return *layout_; }
  [[nodiscard]] FileRegions all_regions() const {
    return {plan_.tensors, rows_, documents_offset_, row_tensors_offset_};
  }
  /// Those that have bytes of their own. On the other ranks, there are none.
  [[nodiscard]] std::vector<Region> written_regions() const;
  /// Takes the checksums of regions that have been written.
  void note(std::span<const RegionSum> sums);
  /// Writes the index and the seal.
  void finish(const File& file, NonFinite non_finite);

 private:
  void collect_rows_and_values(Group& group);
  void update_layout(const Metadata& metadata, const Hdf5Thread& hdf5_thread);
  void share_offsets(Group& group);
  void place_own_tensors(Group& group);
  void add_row_pieces(Io io, std::vector<Piece>& pieces);

  std::size_t self_;
  Snapshot& snapshot_;
  SavePlan& plan_;
  NameSet differing_;
  OwnRow own_row_;
  Shard own_document_;
  RankRow own_extents_;
  std::uint64_t file_bytes_ = 0;
  std::uint64_t documents_offset_ = 0;
  std::uint64_t row_tensors_offset_ = 0;
  std::vector<Region> regions_;
  std::vector<Range> metadata_;

  // Only on rank 0.
  Value::Map own_values_;
  std::string from_ranks_;
  std::vector<RankRow> rows_;
  std::unique_ptr<FileBuilder> builder_;
  const Layout* layout_ = nullptr;
};

}  // namespace relight::detail
