#pragma once

#include <map>

#include "checkpoint/open_checkpoint.hpp"
#include "tier/hosts.hpp"
#include "tier/inventory.hpp"
#include "tier/metadata_image.hpp"

namespace relight::detail {

/// Collective. Rank 0 learns of the parts on all hosts.
std::vector<FoundPart> gather_parts(Group& group, const Hosts& hosts);

/// Reads one copy over the job's own communicator, for any number of ranks. All of it is
/// collective.
class CopyReader {
 public:
  /// Only rank 0 passes the copy. Checks every byte of the parts that it will read, so that a
  /// damaged one is known before any tensor is overwritten.
  CopyReader(Group& group, const Hosts& hosts, const Copy* copy);

  [[nodiscard]] const CopyLabel& label() const { return label_; }
  /// The numbers of those parts that are damaged or cannot be read. The rest needs none.
  [[nodiscard]] const std::vector<std::size_t>& damaged() const { return damaged_; }
  /// For messages. No file has it.
  [[nodiscard]] std::filesystem::path path() const;
  /// This must outlive the result.
  Elsewhere source();

  /// The rank that reads a stripe, and its part there. Both are local.
  [[nodiscard]] std::size_t reader_of(std::uint64_t stripe) const;
  [[nodiscard]] const Part& part_with(std::uint64_t stripe) const;

 private:
  void open_and_check(const Value::List& parts);

  Group& group_;
  const Hosts& hosts_;
  CopyLabel label_;
  Spread spread_;
  /// By part.
  std::vector<std::size_t> holders_;
  /// Those that are read on this host.
  std::map<std::uint64_t, Part> parts_;
  std::vector<std::size_t> damaged_;
};

}  // namespace relight::detail
