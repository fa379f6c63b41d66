#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/wire.hpp"
#include "state/box.hpp"

namespace relight::detail {

/// A range of positions or of file offsets.
struct Range {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  [[nodiscard]] std::uint64_t size() const { return end - begin; }
};

/// Where the bytes of a box lie, in memory or in a file: equal runs at regular steps. A
/// *position* counts the box's bytes in row-major order, so it means the same in both places.
class Strided {
 public:
  /// Offsets count from `tensor.data`.
  static Strided in_memory(const TensorView& tensor);
  /// A box of a row-major tensor that starts at `file_offset`.
  static Strided in_file(std::uint64_t file_offset, DType dtype, const Shape& shape,
                         const Shape& offset, const Shape& extent);
  static Strided of_range(Range range);

  void pack(Packer& out) const;
  static Strided unpack(Unpacker& in);

  [[nodiscard]] std::uint64_t run_bytes() const { return run_bytes_; }
  [[nodiscard]] std::uint64_t run_count() const;
  [[nodiscard]] std::uint64_t size() const { return run_bytes_ * run_count(); }
  [[nodiscard]] bool contiguous() const { return steps_.empty(); }

  [[nodiscard]] std::int64_t offset_at(std::uint64_t position) const;
  /// How many of the bytes lie before `offset`. Only for files, where offsets ascend.
  [[nodiscard]] std::uint64_t position_at(std::uint64_t offset) const;

  /// Calls `visit(offset, size)` for each run, or part of one, within `positions`.
  template <class Visit>
  void for_each_run(Range positions, Visit visit) const;

  /// Copy `positions` to and from packed bytes. `memory` holds the byte at `memory_offset`.
  void gather(Range positions, const char* memory, char* packed,
              std::uint64_t memory_offset = 0) const;
  void scatter(Range positions, const char* packed, char* memory,
               std::uint64_t memory_offset = 0) const;

 private:
  struct Step {
    std::uint64_t count;
    std::int64_t stride_bytes;
  };

  /// Some runs of consecutive slabs. In memory, each run lies beside its like in the next slab.
  struct Tile {
    /// Of the runs of the first slab.
    std::span<const std::int64_t> offsets;
    std::uint64_t position;
    std::uint64_t slabs;
    std::uint64_t slab_bytes;
  };
  /// For a transposed or channels-last tensor, in which a run at a time would use one element of
  /// each cache line. Returns false, and does nothing, for any other.
  template <class Visit>
  bool for_each_tile(Range positions, Visit visit) const;

  Strided() = default;
  Strided(std::int64_t start, DType dtype, const Shape& extent,
          std::span<const std::int64_t> strides);

  std::int64_t start_ = 0;
  std::uint64_t run_bytes_ = 0;
  /// Innermost first.
  std::vector<Step> steps_;
};

template <class Visit>
void Strided::for_each_run(Range positions, Visit visit) const {
  if (positions.size() == 0) return;
  if (contiguous()) {
    visit(start_ + static_cast<std::int64_t>(positions.begin), positions.size());
    return;
  }
  std::array<std::uint64_t, most_dimensions> index{};
  std::uint64_t run = positions.begin / run_bytes_;
  for (std::size_t d = 0; d < steps_.size(); ++d) {
    index[d] = run % steps_[d].count;
    run /= steps_[d].count;
  }
  std::uint64_t skip = positions.begin % run_bytes_;
  std::int64_t offset = offset_at(positions.begin - skip);
  for (std::uint64_t left = positions.size(); left > 0; skip = 0) {
    const std::uint64_t size = std::min(run_bytes_ - skip, left);
    visit(offset + static_cast<std::int64_t>(skip), size);
    left -= size;
    for (std::size_t d = 0; d < steps_.size(); ++d) {
      offset += steps_[d].stride_bytes;
      if (++index[d] < steps_[d].count) break;
      offset -= steps_[d].stride_bytes * static_cast<std::int64_t>(steps_[d].count);
      index[d] = 0;
    }
  }
}

}  // namespace relight::detail
