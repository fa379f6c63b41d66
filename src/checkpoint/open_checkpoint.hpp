#pragma once

#include <deque>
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

/// Memory that is to be filled from a region.
struct Target {
  std::size_t region = 0;
  Shard shard{};
};
using Targets = std::deque<Target>;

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
  [[nodiscard]] FileRegions regions() const {
    return {contents_.tensors, contents_.rows, contents_.rank_documents_offset,
            contents_.rank_tensors_offset};
  }
  [[nodiscard]] Io io() const { return file_->io(); }

  /// Each rank may ask for other ones.
  RankDocuments read_documents(const std::set<std::size_t>& ranks);
  /// Both throw DamagedError; `read` has changed the targets' memory by then.
  void read(const Targets& targets);
  void verify(const Targets& targets);

 private:
  /// Fills `contents_`.
  Fingerprint share_metadata(Group& group, std::chrono::milliseconds visibility_timeout,
                             const Elsewhere* elsewhere);
  void share_index(Group& group, std::string_view roots_index, std::uint64_t bytes);
  /// Those of these regions, which are the same on every rank, that do not match their CRC.
  std::vector<std::size_t> damaged_among(std::span<const std::size_t> numbers);
  void refuse(std::span<const std::size_t> wrong);

  std::filesystem::path path_;
  Contents contents_;
  std::unique_ptr<Medium> file_;
};

}  // namespace relight::detail
