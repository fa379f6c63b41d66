#include "tier/hosts.hpp"

#include <unistd.h>

#include <map>

#include "base/hash.hpp"
#include "store/directory.hpp"
#include "tier/part.hpp"

namespace relight::detail {

Hosts Hosts::find(Group& group, const std::filesystem::path& directory) {
  const auto self = static_cast<std::size_t>(group.rank());
  const FileStatus status = status_of(directory);
  std::vector<std::uint64_t> found(2 * static_cast<std::size_t>(group.size()));
  found[2 * self] = mix(0, store_of(directory)->client());
  found[(2 * self) + 1] = mix(mix(found[2 * self], status.device), status.inode);
  group.all_reduce(found, Group::Reduction::max);

  // By the first rank on the machine, and then by the first with that directory.
  std::map<int, std::map<int, std::vector<int>>> machines;
  std::map<std::uint64_t, int> first_ranks;
  for (int rank = 0; rank < group.size(); ++rank) {
    const auto first_with = [&](std::size_t field) {
      const std::uint64_t key = found[(2 * static_cast<std::size_t>(rank)) + field];
      return first_ranks.try_emplace(key, rank).first->second;
    };
    machines[first_with(0)][first_with(1)].push_back(rank);
  }
  Hosts hosts{directory};
  for (auto& [first_on_machine, places] : machines) {
    if (machines.size() > 1) hosts.distance = std::max(hosts.distance, places.size());
    for (auto& [first, ranks] : places) {
      if (std::ranges::binary_search(ranks, group.rank())) hosts.own = hosts.count();
      hosts.is_first = hosts.is_first || first == group.rank();
      hosts.ranks.push_back(std::move(ranks));
    }
  }
  return hosts;
}

std::string name_on_hosts(const std::filesystem::path& run) {
  return cat("relight-", ::geteuid(), '-',
             to_token(mix(0, store_of(run)->canonical(run).native())));
}

void clear_host(const std::filesystem::path& directory, const std::string& kept) {
  for (const std::filesystem::path& path : list_directory(directory)) {
    const std::string name = path.filename();
    const bool is_kept = !kept.empty() && name.starts_with(part_prefix(kept));
    if (TemporaryName::matches(name) || (is_part_name(name) && !is_kept)) remove_file(path);
  }
}

void leave_host(const std::filesystem::path& directory, const std::string& kept) {
  clear_host(directory, kept);
  store_of(directory)->remove_empty_directory(directory);
}

}  // namespace relight::detail
