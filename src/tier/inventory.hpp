#pragma once

#include <optional>
#include <string>
#include <vector>

#include "catalog/catalog.hpp"
#include "catalog/copy_lease.hpp"
#include "tier/part.hpp"

// Which copies the hosts have, and which of them a run may use. Nothing here communicates.
namespace relight::detail {

struct FoundPart {
  /// Its number in the job that has looked.
  std::size_t host = 0;
  std::string host_name{};
  std::string file_name{};
  /// Empty if its trailer cannot be read.
  std::optional<PartHeader> header{};
  /// Empty as long as it is not known to be damaged.
  std::string damage{};

  [[nodiscard]] Value to_value() const;
  static FoundPart from_value(const Value& value);
};

/// Those in this host's directory. Only if it is to `verify` them does it read more than trailers.
std::vector<FoundPart> list_parts(const std::filesystem::path& directory, bool verify);

/// One checkpoint on the hosts.
struct Copy {
  CopyLabel label{};
  Spread spread{};
  /// For each part in order, where it is to be read from.
  std::vector<FoundPart> parts{};
};

struct Inventory {
  /// A copy that cannot be used.
  struct Refused {
    /// Empty if it is of no use to compare, since it is another run's.
    std::optional<std::int64_t> step{};
    std::string reason{};
    /// Other hosts might complete it.
    bool lacks_parts = false;
  };

  /// Those that belong to the run's history and have all their parts, newest first.
  std::vector<Copy> usable{};
  std::vector<Refused> refused{};

  Inventory() = default;
  Inventory(const std::vector<FoundPart>& found, const CopyLease& lease, const Catalog& catalog);

  /// Why copies were passed over by a job that goes on from this step.
  [[nodiscard]] std::vector<std::string> reasons_after(std::int64_t step) const;
  [[nodiscard]] bool lacks_parts_after(std::int64_t step) const;
};

/// That of a catalog's newest checkpoint, or one before all others.
HistoryPoint newest_point(const Catalog& catalog);

}  // namespace relight::detail
