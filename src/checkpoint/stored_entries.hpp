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
  /// Counts the entries that the load considers.
  std::size_t number = 0;
  std::string name_in_file{};
  /// At most one of these is set; with neither, the entry is per rank.
  const IndexRow* tensor = nullptr;
  const Value* value = nullptr;
  /// The same for all of a tensor's aliases.
  std::size_t region = 0;
  /// Whether there are any.
  bool has_aliases = false;
  bool is_generator = false;
  /// Each holder's copy is in its row too.
  bool differing = false;

  [[nodiscard]] bool per_rank() const { return tensor == nullptr && value == nullptr; }
};

/// By their names in the state, which differ from those in the file after a rename.
using StoredEntries = std::map<std::string, StoredEntry, std::less<>>;

/// The entries that a load with these options considers. They point into `contents`.
StoredEntries list_entries(const Contents& contents, const LoadOptions& options,
                           Exclusions& exclusions);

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
