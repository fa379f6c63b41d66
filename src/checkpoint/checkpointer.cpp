#include "checkpoint/checkpointer.hpp"

#include "checkpoint/check_mode.hpp"
#include "rng/process_generators.hpp"
#include "state/walk.hpp"

namespace relight {
namespace detail {

Checkpointer& Checkpointer::of(const State& state) {
  std::shared_ptr<Checkpointer>& own = StateAccess::checkpointer(state);
  if (!own) own = std::make_shared<Checkpointer>();
  return *own;
}

SaveReport Checkpointer::save(Group& group, const std::filesystem::path& path, const State& state,
                              const SaveOptions& options, const SaveExtras& extras) {
  const Stopwatch since_call;
  wait(group);
  SaveReport report;
  agreeing(group, [&](Group& ranks) {
    Save save(ranks, path, state, cache_, options, extras, /*in_background=*/false, since_call);
    save.arrange(ranks, [](const std::function<void()>& work) { work(); });
    save.open(ranks);
    save.write_rest();
    report = save.commit(ranks);
  });
  return report;
}

std::shared_ptr<BackgroundSave> Checkpointer::start(Group& group, const std::filesystem::path& path,
                                                    const State& state, const SaveOptions& options,
                                                    const Background& background,
                                                    const SaveExtras& extras) {
  const Stopwatch since_call;
  wait(group);
  on_all(group, [&] {
    if (in_flight_) throw UsageError("this state has a save in flight on other ranks");
  });
  std::shared_ptr<BackgroundSave> save;
  agreeing(group, [&](Group& ranks) {
    if (ranks.any(!staging_)) staging_ = std::make_shared<Staging>(ranks);
    save = std::make_shared<BackgroundSave>(
        path,
        std::make_unique<Save>(ranks, path, state, cache_, options, extras,
                               /*in_background=*/true, since_call),
        staging_);
  });
  save->begin(group, background, since_call);
  return in_flight_ = std::move(save);
}

void Checkpointer::rehearse(Group& group, const State& state) {
  // A job that resumes rehearses at other steps than one that runs straight through.
  agreeing(group, [&](Group& ranks) {
    Snapshot snapshot;
    without_random_trace(
        [&] { snapshot = take_snapshot(ranks, state, /*compare_replicas=*/true, cache_); });
    std::shared_ptr<SavePlan> plan;
    update_plan(ranks, snapshot, plan);
  });
}

void Checkpointer::wait(const Group& group) {
  // Some ranks alone, exporting the weights say, would wait for the others for ever.
  if (!in_flight_ || in_flight_->needs_others_than(group)) return;
  const std::shared_ptr<BackgroundSave> save = std::move(in_flight_);
  if (!save->was_waited_for()) save->wait();
}

}  // namespace detail

using detail::Checkpointer;

SaveReport save(const Communicator& comm, const std::filesystem::path& path, const State& state,
                const SaveOptions& options) {
  return detail::with_group(comm, detail::Call::Kind::save, [&](detail::Group& group) {
    return Checkpointer::of(state).save(group, detail::path_to_save(path), state, options);
  });
}

PendingSave save_async(const Communicator& comm, const std::filesystem::path& path,
                       const State& state, const SaveOptions& options,
                       const Background& background) {
  using detail::BackgroundSave;
  return detail::with_group(comm, detail::Call::Kind::save_async, [&](detail::Group& group) {
    detail::require_same(group, detail::Packer().put(background.when_busy).bytes(),
                         "when_busy to a save");
    Checkpointer& checkpointer = Checkpointer::of(state);
    if (background.when_busy == WhenBusy::skip) {
      const std::shared_ptr<BackgroundSave>& before = checkpointer.in_flight();
      // Else a save that waits for its fence would have all later ones skipped.
      if (before) before->miss_fence();
      if (group.any(before && !before->poll()))
        return BackgroundSave::handle_of(before, comm, true);
    }
    return BackgroundSave::handle_of(
        checkpointer.start(group, detail::path_to_save(path), state, options, background), comm,
        false);
  });
}

}  // namespace relight
