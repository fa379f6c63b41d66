#include "transfer/settings.hpp"

#include <array>
#include <bit>

#include "base/host.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"
#include "comm/agreement.hpp"
#include "store/file.hpp"
#include "transfer/collective_io.hpp"

namespace relight::detail {
namespace {

constexpr int most_threads = 64;

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

void add_hints(std::string_view list, IoTuning& tuning) {
  while (!list.empty()) {
    const std::string_view hint = list.substr(0, list.find(';'));
    list.remove_prefix(std::min(hint.size() + 1, list.size()));
    if (trimmed(hint).empty()) continue;
    const std::size_t equals = hint.find('=');
    if (equals == std::string_view::npos) {
      throw UsageError(cat(quote(hint), " is not like name=value;name=value"));
    }
    tuning.hints.emplace(trimmed(hint.substr(0, equals)), trimmed(hint.substr(equals + 1)));
  }
}

void check_tuning(const IoTuning& tuning) {
  const std::uint64_t alignment = tuning.alignment_bytes.value_or(default_alignment_bytes);
  if (!std::has_single_bit(alignment) || alignment < 4096 || alignment > (1 << 30)) {
    throw UsageError(
        cat("the alignment must be a power of two from 4 KiB to 1 GiB, not ", alignment));
  }
  if (const int threads = tuning.threads.value_or(1); threads < 1 || threads > most_threads) {
    throw UsageError(cat("the threads must be from 1 to ", most_threads));
  }
  if (tuning.collective_timeout.count() <= 0 || tuning.visibility_timeout.count() < 0) {
    throw UsageError("collective_timeout must be positive, and visibility_timeout not negative");
  }
  Striping::from_hints(tuning.hints);
}

void apply_variable(std::string_view name, std::string_view text, Io& io, IoTuning& tuning) {
  if (name == "RELIGHT_IO" && io == Io::automatic) {
    io = parse_io(text);
  } else if (name == "RELIGHT_ALIGNMENT" && !tuning.alignment_bytes) {
    tuning.alignment_bytes = parse_bytes(text);
    if (!tuning.alignment_bytes) throw UsageError(cat(quote(text), " is not a size like 1MiB"));
  } else if (name == "RELIGHT_THREADS" && !tuning.threads) {
    tuning.threads = static_cast<int>(
        std::clamp<std::int64_t>(parse_integer(text).value_or(0), 0, most_threads + 1));
  } else if (name == "RELIGHT_HINTS") {
    add_hints(text, tuning);
  }
  check_tuning(tuning);
}

}  // namespace

void settle_io_options(Group& group, Io& io, IoTuning& tuning, bool in_background) {
  // mpirun does not pass the environment on to other hosts.
  Packer own;
  for (const char* name : io_variables) own.put(environment_variable(name));
  std::string environment = own.take();
  group.broadcast(environment, 0);

  on_all(group, [&] {
    name_of(io);  // refuses an unknown mode
    const bool has_mpi_io = group.collective_io() != nullptr && !in_background;
#ifdef RELIGHT_WITHOUT_MPI
    if (io == Io::collective && !in_background) {
      throw UsageError(
          "io=collective needs a source build of Relight, with MPI and a parallel HDF5");
    }
#endif
    if (io == Io::collective && !has_mpi_io) {
      throw UsageError(
          in_background
              ? "a background save cannot use io=collective, since HDF5 is not thread-safe"
              : "io=collective needs an MPI communicator");
    }
    check_tuning(tuning);
    Unpacker in(environment);
    for (const char* name : io_variables) {
      try {
        if (const auto text = trimmed(in.get_text()); !text.empty())
          apply_variable(name, text, io, tuning);
      } catch (const UsageError&) {
        rethrow_with(name);
      }
    }
    if (const CollectiveIo* mpi_io = group.collective_io()) mpi_io->check_hints(tuning);
    // A site's default must not break the programs that cannot follow it.
    if (io == Io::collective && !has_mpi_io) io = Io::automatic;
  });
}

}  // namespace relight::detail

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

Io detail::choose_io(const Site& site, Direction direction, std::uint64_t file_bytes) {
  if (site.one_host) return Io::direct;
  // Rank 0 moves one window sooner than the other hosts would have opened and synced the file.
  if (file_bytes <= window_bytes) return Io::gather;
  const bool is_roots_own = site.file_system == FileSystem::local;
  return direction == Direction::write && is_roots_own ? Io::gather : Io::direct;
}

std::uint64_t detail::exclusive_bytes(const Site& site) {
  constexpr std::uint64_t moosefs_chunk_bytes = 64 << 20;
  if (site.one_host) return 0;
  return site.file_system == FileSystem::moosefs ? moosefs_chunk_bytes : site.page_bytes;
}

bool detail::may_see_late(const Site& site) {
  return !site.one_host && site.file_system != FileSystem::local;
}

}  // namespace relight
