#pragma once

#include <map>
#include <optional>
#include <string>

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
StoredEntries list_entries(const Contents& contents, const LoadOptions& options);

/// Whether `options.only` lets this entry, or this escaped tracked name, be loaded.
bool is_chosen(const LoadOptions& options, std::string_view name);

}  // namespace relight::detail
