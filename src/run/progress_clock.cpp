#include "run/progress_clock.hpp"

namespace relight::detail {
namespace {

std::optional<File> try_to_create(const std::filesystem::path& directory) try {
  return JobProgress::create_file(directory);
} catch (const IoError&) {
  return std::nullopt;  // the next save tells of a disk that fails
}

}  // namespace

ProgressClock::ProgressClock(const std::filesystem::path& directory, std::string launch,
                             std::int64_t step)
    : file_(try_to_create(directory)),
      progress_{std::move(launch), step},
      ticker_(std::chrono::seconds(1), [this] { write(); }) {}

void ProgressClock::Saving::turn(bool is_saving) const {
  if (clock_ == nullptr) return;
  const std::scoped_lock lock(clock_->mutex_);
  double& spent = std::exchange(clock_->is_saving_, is_saving) ? clock_->progress_.saving_seconds
                                                               : clock_->unfinished_seconds_;
  spent += std::exchange(clock_->lap_, {}).seconds();
}

void ProgressClock::end_step(std::int64_t step) {
  const std::scoped_lock lock(mutex_);
  progress_.step = step;
  progress_.training_seconds +=
      std::exchange(unfinished_seconds_, 0) + std::exchange(lap_, {}).seconds();
}

JobProgress ProgressClock::read() const {
  const std::scoped_lock lock(mutex_);
  JobProgress now = progress_;
  now.at = unix_time();
  return now;
}

void ProgressClock::write() const {
  try {
    if (file_) read().write(*file_);
  } catch (const std::exception&) {
    return;  // the next save tells of a disk that fails
  }
}

}  // namespace relight::detail
