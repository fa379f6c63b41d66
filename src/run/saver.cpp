#include "run/saver.hpp"

#include "base/wire.hpp"
#include "comm/agreement.hpp"

namespace relight::detail {

SaveExtras Saver::prepare(SaveKind kind, const Metrics& metrics) {
  SaveExtras extras;
  const std::string message = from_root(group_, [&] {
    const RunDirectory::Pending pending =
        files_->prepare(train_state_.global_step, train_state_.epoch, kind, metrics);
    extras = files_->extras(pending);
    Packer out;
    out.put(pending.checkpoint.path.native()).put(pending.checkpoint.record.permanent);
    if (const auto& best = pending.best)
      out.put(best->step).put(best->metric).put(best->path.native());
    return out.take();
  });

  extras.like_background = options_.background.has_value();
  Unpacker in(message);
  saved_ = {{.path = in.get_text(), .step = train_state_.global_step}, in.get<bool>()};
  best_metric_before_ = train_state_.best_metric;
  if (!in.done()) {
    saved_.best = {in.get<std::int64_t>(), in.get<double>(), in.get_text()};
    train_state_.best_metric = saved_.best->metric;
    improvements_.note_best_saved(saved_.best->metric);
  }
  if (files_ != nullptr && kind != SaveKind::recovery) improvements_.warn_of_lost_best();
  return extras;
}

SaveOptions Saver::save_options() const {
  return {options_.io, saved_.file.step, options_.compare_replicas, options_.tuning};
}

void Saver::noting_failure(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    train_state_.best_metric = best_metric_before_;
    if (files_ != nullptr) {
      files_->note_failed_save(saved_.file.step, error.what());
      improvements_.note_best_saved(files_->best_metric());
    }
    throw;
  }
}

Saved Saver::save(SaveKind kind, const Metrics& metrics) {
  const SaveExtras extras = prepare(kind, metrics);
  noting_failure([&] {
    saved_.file =
        Checkpointer::of(state_).save(group_, saved_.file.path, state_, save_options(), extras);
  });
  return saved_;
}

void Saver::start(SaveKind kind, const Metrics& metrics, const Background& background) {
  const SaveExtras extras = prepare(kind, metrics);
  noting_failure([&] {
    in_flight_ = Checkpointer::of(state_).start(group_, saved_.file.path, state_, save_options(),
                                                background, extras);
  });
  in_flight_->imply_fence();
}

std::optional<Saved> Saver::wait() {
  if (!in_flight_) return std::nullopt;
  const std::shared_ptr<BackgroundSave> save = std::move(in_flight_);
  noting_failure([&] { saved_.file = save->wait(); });
  busy_seconds_ = save->busy_seconds();
  return saved_;
}

void Saver::fence() {
  if (!in_flight_) return;
  in_flight_->fence();
  in_flight_->poll();
}

Votes Saver::end_step() {
  if (!in_flight_) return 0;
  in_flight_->miss_fence();
  return (in_flight_->poll() ? 0 : vote::still_saving) |
         (in_flight_->doomed() ? vote::save_is_doomed : 0);
}

}  // namespace relight::detail
