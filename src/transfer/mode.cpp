#include "transfer/mode.hpp"

#include <array>

#include "base/text.hpp"

namespace relight {
namespace {

constexpr std::array<std::pair<Io, std::string_view>, 4> mode_names = {
    {{Io::automatic, "auto"},
     {Io::direct, "direct"},
     {Io::gather, "gather"},
     {Io::collective, "collective"}}};

}  // namespace

std::string_view name_of(Io io) {
  for (const auto& [mode, name] : mode_names) {
    if (mode == io) return name;
  }
  throw UsageError(detail::cat("unknown io mode ", static_cast<int>(io)));
}

Io parse_io(std::string_view text) {
  for (const auto& [mode, name] : mode_names) {
    if (name == text) return mode;
  }
  throw UsageError(detail::cat("unknown io mode ", detail::quote(text),
                               ": choose auto, direct, gather or collective"));
}

Io detail::choose_io(const Site& site, Direction direction) {
  if (site.one_host || direction == Direction::read) return Io::direct;
  switch (site.file_system) {
    case FileSystem::lustre:
    case FileSystem::coherent:
      return Io::direct;
    case FileSystem::local:
      return Io::gather;
    // Two hosts that write into one page may undo each other there, unless MPI-IO locks it.
    case FileSystem::nfs:
    case FileSystem::unknown:
      break;
  }
  return site.has_mpi ? Io::collective : Io::gather;
}

bool detail::may_see_late(const Site& site) {
  return !site.one_host && site.file_system != FileSystem::local;
}

}  // namespace relight
