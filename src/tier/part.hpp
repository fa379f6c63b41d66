#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "relight/value.hpp"
#include "store/file.hpp"
#include "tier/spread.hpp"

// One host's share of a copy is a file: its stripes, a trailer in JSON, and that trailer's length
// and checksum.
namespace relight::detail {

/// A point in a run's history, in the catalog's order.
using HistoryPoint = std::pair<std::int64_t, std::int64_t>;

/// What every part of one copy says about it.
struct CopyLabel {
  std::string id{};
  std::string run_id{};
  /// The `CopyLease::token` that it was made under.
  std::string lease{};
  std::int64_t generation = 0;
  std::int64_t step = 0;
  /// The generation and step of the newest shared checkpoint then.
  HistoryPoint base{-1, 0};
  /// As in the RunRecord.
  std::string start{};
  std::vector<std::string> exclude{};
  /// The step of a scheduled save that was due and not yet durable, or 0.
  std::int64_t owed_step = 0;
  double seconds_since_scheduled = 0;

  [[nodiscard]] HistoryPoint point() const { return {generation, step}; }
  [[nodiscard]] Value to_value() const;
  static CopyLabel from_value(const Value& value);
};

struct PartHeader {
  CopyLabel label{};
  Spread spread{};
  std::uint64_t part = 0;
  /// The `sparse_crc` of its stripes.
  std::uint32_t crc = 0;

  [[nodiscard]] Value to_value() const;
  static PartHeader from_value(const Value& value);
};

/// Hosts that turn out to share a directory still have names of their own there.
std::string part_name(const std::string& id, std::uint64_t part, std::uint64_t host);
bool is_part_name(std::string_view name);
/// What the names of a copy's parts start with, or those of one part.
std::string part_prefix(const std::string& id, std::optional<std::uint64_t> part = std::nullopt);

/// `metadata` are the ranges of the file that belong to no region.
void write_trailer(const File& file, const PartHeader& header, std::span<const Range> metadata);

/// A part that is open for reading. Its calls throw IoError and DamagedError.
class Part {
 public:
  explicit Part(const std::filesystem::path& path);

  [[nodiscard]] const PartHeader& header() const { return header_; }
  [[nodiscard]] const std::vector<Range>& metadata() const { return metadata_; }

  /// `range` is of the checkpoint's file, and within what is stored with that stripe.
  void read(std::uint64_t stripe, Range range, char* out) const;
  /// Reads all that is stored with a stripe, and returns what that adds to the part's checksum.
  std::uint32_t read_stripe(std::uint64_t stripe, char* out) const;
  /// Calls `visit(offset, bytes)` for each stripe, without the overlap. Only at the end does it
  /// know whether they were right.
  void read_all(const std::function<void(std::uint64_t, std::string_view)>& visit) const;

 private:
  File file_;
  PartHeader header_;
  std::vector<Range> metadata_;
};

}  // namespace relight::detail
