#include "flags.hpp"

#include <CLI/CLI.hpp>

std::variant<Flags, int> parse_flags(int argc, char** argv, bool speak) {
  Flags flags;
  CLI::App app("Trains a small GPT on a text file. The same command starts and resumes.");
  app.option_defaults()->always_capture_default()->take_last();
  const CLI::Range from_zero(std::int64_t{0}, std::numeric_limits<std::int64_t>::max(), "");
  const CLI::Range from_one(std::int64_t{1}, std::numeric_limits<std::int64_t>::max(), "");
  app.add_option("--dir,--st_checkpoint_dir", flags.directory,
                 "Where the checkpoints go; without it, none are made");
  app.add_option("--data", flags.data, "Any text file")->required();
  app.add_option("--steps", flags.steps, "Train until this step")->check(from_zero);
  std::string save_every = std::to_string(flags.save_every);
  app.add_option("--save-every", save_every, "Steps between saves, or auto; 0 for only at the end")
      ->check(from_zero | CLI::IsMember({"auto"}));
  app.add_option("--local-every", flags.local_every,
                 "Steps between copies on the hosts; 0 for none")
      ->check(from_zero);
  app.add_option("--local-dir", flags.local_directory, "Where each host keeps them");
  app.add_option("--seed", flags.seed, "For the weights, the dropout and the order of the data");
  app.add_option("--global-batch", flags.global_batch, "Samples per step on all ranks together")
      ->check(from_one);
  app.add_option("--io", flags.io, "How the bytes move")
      ->check(CLI::IsMember({"auto", "direct", "gather", "collective"}));
  app.add_flag("--shard-optimizer", flags.shard_optimizer, "Give each rank a slice of the moments");
  app.add_flag("--require-exact", flags.require_exact, "Refuse a resume that would not be exact");
  app.add_option("--streams", flags.streams, "So many streams give the same bits on any ranks")
      ->check(from_zero);
  app.add_option("--device", flags.device, "With cuda, a GPU by the rank on the host")
      ->check(CLI::IsMember({"cpu", "cuda"}));
  app.add_flag("--async", flags.async, "Save in the background, behind the next steps");
  app.add_flag("--lenient", flags.lenient, "Allow resuming on another number of ranks");
  app.add_option("--stop-after", flags.stop_after, "Save at this step and exit with 75")
      ->check(from_one);
  app.add_option("--trace", flags.trace, "A directory where each rank logs `step epoch index`");
  app.add_option("--keep-last", flags.keep_last, "Keep the newest so many; 0 for no such rule");
  app.add_option("--keep-best", flags.keep_best, "Keep the best so many by validation loss");
  app.add_option("--promote-every", flags.promote_every, "Make every so many saves permanent");
  app.add_option("--from", flags.from, "Resume latest, best, permanent, a step or a file");
  app.add_option("--trial_id", flags.trial, "A tuning trial's id, for the log");
  app.add_option("--config", flags.config, "A JSON file like examples/gpt.json");
  app.add_option("OVERRIDES", flags.overrides, "Of the config, such as optim.lr=3e-4")->take_all();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (speak) app.exit(error);
    return error.get_exit_code() == 0 ? 0 : 2;
  }
  flags.save_auto = save_every == "auto";
  flags.save_every = 0;
  if (!flags.save_auto) CLI::detail::lexical_cast(save_every, flags.save_every);
  return flags;
}
