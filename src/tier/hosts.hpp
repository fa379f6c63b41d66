#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "comm/group.hpp"

namespace relight::detail {

/// The places where a job keeps copies. Ranks count as one host if they see the same directory.
struct Hosts {
  /// Collective. The directory must exist.
  static Hosts find(Group& group, const std::filesystem::path& directory);

  /// This rank's.
  std::filesystem::path directory{};
  /// By host, its ranks. Hosts on one machine are neighbors.
  std::vector<std::vector<int>> ranks{};
  std::size_t own = 0;
  /// The first rank of each host creates and deletes its files.
  bool is_first = false;
  /// So many hosts further on is a host's partner, which is then on another machine.
  std::size_t distance = 1;

  [[nodiscard]] std::size_t count() const { return ranks.size(); }
  /// It keeps the second copy of that host's part.
  [[nodiscard]] std::size_t partner_of(std::size_t host) const {
    return (host + distance) % count();
  }
  /// The rank of a host that moves the stripe at this place in a part.
  [[nodiscard]] std::size_t mover(std::size_t host, std::uint64_t place) const {
    return static_cast<std::size_t>(ranks[host][place % ranks[host].size()]);
  }
};

/// The name of a run's own directory on each host. Runs that follow each other at one path share
/// it, so that the later one clears up after the earlier.
std::string name_on_hosts(const std::filesystem::path& run);

/// Deletes what Relight has put into a host's directory, but for the copy with the id `kept`.
void clear_host(const std::filesystem::path& directory, const std::string& kept = {});
/// The same, and then the directory if it is empty.
void leave_host(const std::filesystem::path& directory, const std::string& kept = {});

}  // namespace relight::detail
