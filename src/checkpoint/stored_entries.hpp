#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "checkpoint/exclusions.hpp"
#include "checkpoint/open_checkpoint.hpp"
#include "format/file_reader.hpp"
#include "relight/checkpoint.hpp"

namespace relight::detail {

/// An entry of the file.
struct StoredEntry {
  /// Counts the file's entries, of which the index's tensors are the first.
  std::size_t number = 0;
  std::string_view name_in_file{};
  /// An entry that is not in the index and has no value is per rank.
  bool is_in_index = false;
  const Value* value = nullptr;
  /// The same for all of a tensor's aliases.
  std::size_t region = 0;
  /// Whether there are any.
  bool has_aliases = false;
  bool is_generator = false;
  /// Each holder's copy is in its row too.
  bool differing = false;

  [[nodiscard]] bool per_rank() const { return !is_in_index && value == nullptr; }
};

/// The entries that a load considers, by their names in the state. Those differ from the names in
/// the file after a rename.
class StoredEntries {
 public:
  using Visitor = std::function<void(std::string_view name, const StoredEntry&)>;

  /// It points into `contents`.
  StoredEntries(const Contents& contents, const LoadOptions& options, Exclusions& exclusions);

  [[nodiscard]] std::size_t size() const { return order_.size() + others_.size(); }
  [[nodiscard]] std::optional<StoredEntry> find(std::string_view name) const;
  /// Those whose names start so, in order of name.
  void for_each(std::string_view prefix, const Visitor& visit) const;

 private:
  void find_aliases();
  [[nodiscard]] StoredEntry tensor_entry(std::size_t row) const;

  const Index& index_;
  // By row of the index. The many tensors that keep their names have no StoredEntry of their own.
  std::vector<std::uint32_t> regions_;
  std::vector<bool> has_aliases_;
  std::vector<bool> differs_;
  std::vector<bool> keeps_name_;
  /// The rows that keep their names, in order of name.
  std::vector<std::uint32_t> order_;
  std::map<std::string, StoredEntry, std::less<>> others_;
};

/// Whether `options.only` lets this entry, or this escaped tracked name, be loaded.
bool is_chosen(const LoadOptions& options, std::string_view name);

/// What the ranks' rows of a file hold for this rank.
struct OwnEntries {
  /// Its own, if the file has one. After a change of the world size also rank 0's, and all of
  /// them if an object remaps.
  RankDocuments documents{};
  /// False after a change of the world size that was not allowed.
  bool may_use_own = true;
  /// From the users' remap functions, by name in the state. They take the place of `own`.
  std::map<std::string, RankEntry, std::less<>> remapped{};

  /// Collective.
  static OwnEntries read(Group& group, OpenCheckpoint& checkpoint, const StoredEntries& entries,
                         std::span<const Tracked> tracked, Match world);
};

}  // namespace relight::detail
