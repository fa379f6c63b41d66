#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>

#include "checkpoint/regions.hpp"
#include "format/file_reader.hpp"
#include "transfer/shared_file.hpp"

namespace relight::detail {

using RankDocuments = std::map<std::size_t, RankDocument>;

/// A checkpoint that is no file at a path.
struct Elsewhere {
  /// Rank 0 reads the metadata from this.
  std::function<File()> metadata;
  /// Local.
  std::function<std::unique_ptr<Medium>(Group&)> medium;
};

/// A checkpoint whose metadata is verified and known to every rank. All of it is collective, and
/// failures are thrown on every rank.
class OpenCheckpoint {
 public:
  /// With `elsewhere`, the path only serves in messages.
  OpenCheckpoint(Group& group, std::filesystem::path path, Io io, const IoTuning& tuning,
                 const Elsewhere* elsewhere);

  [[nodiscard]] const Contents& contents() const { return contents_; }
  [[nodiscard]] const FileRegions& regions() const { return regions_; }
  [[nodiscard]] Io io() const { return file_->io(); }

  /// Each rank may ask for other ones.
  RankDocuments read_documents(const std::set<std::size_t>& ranks);
  /// Both throw DamagedError; `read` has changed the pieces' memory by then.
  void read(std::vector<Piece> pieces);
  void verify(std::span<const Piece> pieces);

 private:
  /// Fills `contents_`.
  Fingerprint share_metadata(Group& group, std::chrono::milliseconds visibility_timeout,
                             const Elsewhere* elsewhere);
  void refuse(std::span<const std::size_t> wrong);

  std::filesystem::path path_;
  Contents contents_;
  std::unique_ptr<Medium> file_;
  FileRegions regions_;
};

}  // namespace relight::detail
