#include "relight/run.hpp"

#include <iomanip>

#include "base/directory.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "checkpoint/load.hpp"
#include "checkpoint/save.hpp"
#include "comm/agreement.hpp"

namespace relight {

using namespace detail;

struct Run::Impl {
  void save() {
    const auto path = directory / cat("step-", std::setfill('0'), std::setw(10), step, ".h5");
    const SaveReport report = save_file(*group, path, state, {.io = options.io, .step = step});
    saved_step = step;
    on_root(*group, [&] {
      const TemporaryName link(directory / "last.h5");
      std::filesystem::create_hard_link(path, link.path());
      link.replace_target();
      const auto speed = static_cast<double>(report.file_bytes) / report.seconds;
      log_info(cat("saved step ", step, ": ", format_bytes(report.file_bytes), " at ",
                   format_bytes(static_cast<std::uint64_t>(speed)), "/s"));
    });
  }

  std::unique_ptr<Group> group;
  std::filesystem::path directory;
  RunOptions options;
  State state{};
  std::int64_t step = 0;
  std::int64_t saved_step = -1;
  bool stopped = false;
};

Run::Run(const Communicator& comm, std::filesystem::path directory, RunOptions options)
    : impl_(new Impl{Group::open(comm), std::move(directory), options}) {
  on_root(*impl_->group, [&] { make_directories(impl_->directory); });
}

Run::~Run() = default;

void Run::resume(const ResumeOptions& options) {
  const std::string latest = from_root(*impl_->group, [&] {
    std::string name;
    for (const auto& item : std::filesystem::directory_iterator(impl_->directory)) {
      if (item.path().filename().native().starts_with("step-"))
        name = std::max(name, item.path().native());
    }
    return name;
  });
  if (latest.empty()) return;
  std::set<std::string> overwritten;
  const LoadOptions load_options{.io = impl_->options.io, .world = options.world};
  impl_->step = load_file(*impl_->group, latest, impl_->state, load_options, overwritten).step;
  impl_->saved_step = impl_->step;
}

StepResult Run::end_step() {
  const std::int64_t every = impl_->options.save_every.steps;
  impl_->stopped = ++impl_->step == impl_->options.stop_at_step;
  if (impl_->stopped || (every > 0 && impl_->step % every == 0)) impl_->save();
  return {impl_->stopped};
}

int Run::finish() {
  if (impl_->saved_step != impl_->step) impl_->save();
  impl_->group->close();
  return impl_->stopped ? 75 : 0;
}

std::int64_t Run::step() const { return impl_->step; }
State& Run::state() { return impl_->state; }

}  // namespace relight
