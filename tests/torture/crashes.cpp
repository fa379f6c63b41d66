// Jobs that are killed, or whose power is cut.
#include <fcntl.h>
#include <unistd.h>

#include "base/wire.hpp"
#include "store/file.hpp"
#include "subject.hpp"
#include "support/system_calls.hpp"

namespace relight::testing {

void run_until_killed(const Communicator& world, const Value& arguments) {
  tell({{"process", ::getpid()}, {"rank", world.rank()}});
  // The driver says when, so that it can aim at the resume too.
  if (world.rank() == 0) std::cin.get();
  MPI_Barrier(MPI_COMM_WORLD);
  Subject subject(world, arguments.at("directory").string(), arguments);
  tell({{"resumed", subject.resume()}});
  while (true) {
    if (const auto saved = subject.step().saved) tell({{"committed", saved->file.step}});
  }
}

/// All ranks append to one log, which so has the order of their calls.
void record_calls(const Communicator& world, const Value& arguments) {
  const detail::File log(arguments.at("log").string(), O_WRONLY | O_CREAT | O_APPEND);
  const auto note = [&](Value::Map fields, std::string_view bytes) {
    fields["rank"] = world.rank();
    const std::string record = detail::Packer().put(detail::to_json(fields)).put(bytes).take();
    if (::write(log.descriptor(), record.data(), record.size()) != std::ssize(record)) std::abort();
  };
  const std::filesystem::path root = arguments.at("root").string();
  const Intercept recorder(root, [&](const SystemCall& call) {
    if (call.name == "read" || call.name == "lock" || (call.name == "open" && !call.creates))
      return 0;
    note({{"call", call.name},
          {"path", call.path.native()},
          {"source", call.source.native()},
          {"offset", call.offset},
          {"size", call.size}},
         call.name == "write" ? std::string_view(call.bytes, call.size) : "");
    return 0;
  });
  // Twice, so that a resume is among the calls.
  for (const std::int64_t last_step : arguments.at("stops").as<std::vector<std::int64_t>>()) {
    Subject subject(world, root / "runs/a", arguments);
    subject.resume();
    while (subject.run.step() < last_step) {
      if (const auto saved = subject.step().saved) note({{"committed", saved->file.step}}, "");
    }
    subject.run.finish();
    note({{"committed", last_step}}, "");
  }
}

void resume_each(const Communicator& world, const Value& arguments) {
  for (const Value& directory : arguments.at("directories").list()) {
    Subject subject(world, directory.string(), arguments);
    const std::int64_t step = subject.resume();
    if (world.rank() == 0) tell({{"resumed", step}});
    subject.step();
    subject.run.finish();
  }
}

}  // namespace relight::testing
