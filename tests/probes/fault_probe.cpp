#include <csignal>
#include <fstream>
#include <thread>

#include "probe.hpp"
#include "support/system_calls.hpp"

namespace relight::testing {
namespace {

/// Every number in it is its version, so a mix of two saves would show.
struct Versioned {
  Versioned(const Communicator& world, int number)
      : version(number), rows(100'000, number), columns(1000, number) {
    const std::int64_t rank = world.rank();
    const std::int64_t size = world.size();
    state.track("version", version);
    state.track("rows", view(rows),
                {.placement = Placement::sharded({100'000 * size}, {100'000 * rank})});
    state.track("columns", view(columns, {100, 10}),
                {.placement = Placement::sharded({100, 10 * size}, {0, 10 * rank})});
  }

  [[nodiscard]] Value whole_version() const {
    const auto equal = [&](int number) { return number == version; };
    return std::ranges::all_of(rows, equal) && std::ranges::all_of(columns, equal) ? Value(version)
                                                                                   : "mixed";
  }

  int version;
  std::vector<int> rows;
  std::vector<int> columns;
  State state;
};

/// Makes call number `nth` of one rank go wrong: "kill", "hang" or "fail".
Intercept::Hook fault_of(const Communicator& world, const Value& arguments, std::int64_t& calls) {
  return [&](const SystemCall& call) {
    const std::string& fault = arguments.at("fault").string();
    const bool counts = fault == "kill" ? call.name != "read" : call.name == "write";
    if (!counts || world.rank() != arguments.at("rank").integer() ||
        calls++ != arguments.at("nth").integer()) {
      return 0;
    }
    if (fault == "kill") std::raise(SIGKILL);
    if (fault == "hang") std::this_thread::sleep_for(std::chrono::minutes(5));
    return ENOSPC;
  };
}

/// Returns how many calls could have been hit.
Value save_version(const Communicator& world, const Value& arguments) {
  const std::filesystem::path path = arguments.at("path").string();
  const Versioned versioned(world, arguments.at("version").as<int>());
  std::int64_t calls = 0;
  const Intercept fault(path.parent_path(), fault_of(world, arguments, calls));
  SaveOptions options{.io = parse_io(arguments.at("io").string())};
  options.tuning.collective_timeout = std::chrono::seconds(3);
  save(world, path, versioned.state, options);
  return calls;
}

Value load_versions(const Communicator& world, const Value& paths) {
  Value::List versions;
  for (const Value& path : paths.list()) {
    Versioned versioned(world, 0);
    load(world, path.string(), versioned.state);
    versions.push_back(versioned.whole_version());
  }
  return versions;
}

/// In a small file system: save, fill it, fail to save, make room, save.
Value fill_the_disk(const Communicator& world, const Value& arguments) {
  const std::filesystem::path directory = arguments.at("directory").string();
  const std::string path = directory / "state.h5";
  const SaveOptions options{.io = parse_io(arguments.at("io").string())};
  Value::List story;
  save(world, path, Versioned(world, 1).state, options);
  if (world.rank() == 0) {
    std::ofstream(directory / "ballast")
        << std::string(std::filesystem::space(directory).available - 100'000, 'x');
  }
  try {
    save(world, path, Versioned(world, 2).state, options);
  } catch (const IoError& error) {
    story.emplace_back(error.what());
  }
  story.push_back(load_versions(world, Value::List{path}));
  if (world.rank() == 0) std::filesystem::remove(directory / "ballast");
  save(world, path, Versioned(world, 3).state, options);
  story.push_back(load_versions(world, Value::List{path}));
  return story;
}

}  // namespace
}  // namespace relight::testing

int main(int argc, char** argv) {
  using namespace relight::testing;
  return run_probe(argc, argv,
                   {{"save_version", save_version},
                    {"load_versions", load_versions},
                    {"fill_the_disk", fill_the_disk}});
}
