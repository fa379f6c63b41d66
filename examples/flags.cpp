#include "flags.hpp"

#include <CLI/CLI.hpp>

std::variant<Flags, int> parse_flags(int argc, char** argv, bool speak) {
  Flags flags;
  CLI::App app("Trains a small GPT on a text file. The same command starts and resumes.");
  app.option_defaults()->always_capture_default()->take_last();
  const CLI::Range from_zero(std::int64_t{0}, std::numeric_limits<std::int64_t>::max(), "");
  const CLI::Range from_one(std::int64_t{1}, std::numeric_limits<std::int64_t>::max(), "");
  app.add_option("--dir", flags.directory, "Where the checkpoints go")->required();
  app.add_option("--data", flags.data, "Any text file")->required();
  app.add_option("--steps", flags.steps, "Train until this step")->check(from_zero);
  app.add_option("--save-every", flags.save_every, "Steps between saves; 0 for only at the end")
      ->check(from_zero);
  app.add_option("--seed", flags.seed, "For the weights, the dropout and the order of the data");
  app.add_option("--global-batch", flags.global_batch, "Samples per step on all ranks together")
      ->check(from_one);
  app.add_option("--io", flags.io, "How the bytes move")
      ->check(CLI::IsMember({"auto", "direct", "gather", "collective"}));
  app.add_flag("--shard-optimizer", flags.shard_optimizer, "Give each rank a slice of the moments");
  app.add_flag("--lenient", flags.lenient, "Allow resuming on another number of ranks");
  app.add_option("--stop-after", flags.stop_after, "Save at this step and exit with 75")
      ->check(from_one);
  app.add_option("--trace", flags.trace, "A directory where each rank logs `step epoch index`");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (speak) app.exit(error);
    return error.get_exit_code() == 0 ? 0 : 2;
  }
  return flags;
}
