// Calls that fail, and a disk that fills.
#include <fstream>

#include "base/text.hpp"
#include "comm/group.hpp"
#include "subject.hpp"
#include "support/system_calls.hpp"

namespace relight::testing {
namespace {

using detail::cat;
using std::filesystem::path;

/// A run with enough behind it that its next save also moves both links and deletes a file.
class Trial {
 public:
  Trial(const Communicator& world, path directory, const Value& arguments)
      : world_(world),
        group_(detail::Group::open(world)),
        directory_(std::move(directory)),
        arguments_(arguments) {
    if (world.rank() == 0) std::filesystem::remove_all(directory_);
    subject_ = std::make_unique<Subject>(world, directory_, arguments);
    subject_->resume();
    for (int i = 0; i < 3; ++i) subject_->step();
    subject_->run.save();
  }

  detail::Group& group() { return *group_; }

  /// Its error, which all ranks must share, or nothing.
  std::string try_to_save() {
    std::string error;
    try {
      subject_->step();
      // It waits for a background save, and saves again: that meets a file of its name.
      if (arguments_.at("background").boolean()) subject_->run.save();
    } catch (const IoError& failure) {
      error = failure.what();
    }
    if (!group_->all_equal(std::hash<std::string>()(error)))
      throw std::logic_error("the ranks disagree: " + error);
    return error;
  }

  /// What is there must be whole now, and a retry must work.
  void check_and_retry(bool has_failed) {
    expect_newest(has_failed ? 3 : 4);
    if (has_failed) subject_->run.save();
    expect_newest(4);
    subject_->step();
    subject_->run.finish();
    subject_ = std::make_unique<Subject>(world_, directory_, arguments_);
    if (subject_->resume() != 5) throw std::logic_error("the retry is not resumed");
    subject_->run.finish();
    group_->close();
  }

 private:
  void expect_newest(std::int64_t least_step) {
    for (const path& file :
         {find_checkpoint(directory_), directory_ / "last.h5", directory_ / "best.h5"}) {
      Numbers numbers(world_);
      State state;
      numbers.track_in(state);
      const std::int64_t step = load(world_, file, state).step;
      const bool is_link = file.filename() == "last.h5" || file.filename() == "best.h5";
      if (!numbers.is_at(step) || (!is_link && step < least_step))
        throw std::logic_error(cat(file, " is not what step ", least_step, " left"));
    }
  }

  Communicator world_;
  std::unique_ptr<detail::Group> group_;
  path directory_;
  const Value& arguments_;
  std::unique_ptr<Subject> subject_;
};

int verdict_named(const std::string& name) {
  const std::map<std::string, int> reduced = {{"ENOSPC", ENOSPC},
                                              {"EDQUOT", EDQUOT},
                                              {"EIO", EIO},
                                              {"EINTR", EINTR},
                                              {"short", Intercept::short_write}};
  return reduced.at(name);
}

}  // namespace

void fail_each_call(const Communicator& world, const Value& arguments) {
  const path directory = arguments.at("directory").string();
  const int verdict = verdict_named(arguments.at("fault").string());
  const bool is_victim = world.rank() == arguments.at("rank").integer();
  for (std::int64_t nth = arguments.at("first").integer();;
       nth += arguments.at("stride").integer()) {
    Trial trial(world, directory, arguments);
    if (world.rank() == 0) tell({{"starting", nth}});
    std::string hit;
    std::string error;
    {
      std::int64_t calls = 0;
      const Intercept fault(directory, [&](const SystemCall& call) {
        const bool changes =
            call.name != "read" && call.name != "lock" && (call.name != "open" || call.creates);
        const bool counts = verdict == Intercept::short_write ? call.name == "write" : changes;
        if (!is_victim || !counts || calls++ != nth) return 0;
        hit = cat(call.name, ' ', call.path.filename().native());
        return verdict;
      });
      error = trial.try_to_save();
    }
    trial.group().broadcast(hit, arguments.at("rank").as<int>());
    trial.check_and_retry(!error.empty());
    if (hit.empty()) return;
    if (world.rank() == 0) tell({{"hit", hit}, {"error", error}});
  }
}

void fill_the_disk(const Communicator& world, const Value& arguments) {
  const path disk = arguments.at("directory").string();
  for (const auto room : arguments.at("rooms").as<std::vector<std::uint64_t>>()) {
    Trial trial(world, disk / "run", arguments);
    if (world.rank() == 0)
      std::ofstream(disk / "ballast")
          << std::string(std::filesystem::space(disk).available - room, 'x');
    const std::string error = trial.try_to_save();
    if (world.rank() == 0) std::filesystem::remove(disk / "ballast");
    trial.check_and_retry(!error.empty());
    if (world.rank() == 0) tell({{"room", room}, {"error", error}});
  }
}

}  // namespace relight::testing
