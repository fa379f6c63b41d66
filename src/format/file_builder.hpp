#pragma once

#include <span>

#include "format/file_reader.hpp"
#include "state/strided.hpp"
#include "store/file.hpp"

namespace relight::detail {

/// Writes all of a checkpoint but the tensors and the ranks' rows, which the caller puts where the
/// layout says. The calls come in the order of their declarations, and none of them syncs.
class FileBuilder {
 public:
  /// Takes the summary, the values, the entry lists, the config and the provenance of `contents`.
  explicit FileBuilder(const Contents& contents);

  /// What to lay out. `originals` are those of `LayoutRequest`. Of the rows, only sizes count,
  /// and whether any document has a bulk.
  [[nodiscard]] LayoutRequest request(const Index& tensors,
                                      std::span<const std::uint32_t> originals,
                                      std::span<const RankRow> rows, bool rows_have_bulk) const;

  /// Where `begin` and `finish` write, in ascending order.
  static std::vector<Range> ranges_written(const Layout& layout);

  /// Writes HDF5's own metadata into a file that has the layout's length.
  static void begin(const File& file, const Layout& layout);
  /// Throws IoError if that is no longer as `begin` left it.
  static void check_structure(const File& file, const Layout& layout);

  /// Once the data is written and its checksums are known: writes the index, the documents, the
  /// list of all extents and, last, the seal.
  void finish(const File& file, const Layout& layout, const Index& tensors,
              std::span<const RankRow> rows, NonFinite non_finite);

 private:
  Summary summary_;
  Sections sections_;
};

}  // namespace relight::detail
