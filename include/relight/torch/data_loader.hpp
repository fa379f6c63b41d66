#pragma once

#include <torch/data/dataloader/stateless.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "relight/sampler.hpp"

namespace relight {

/// Drives LibTorch's data loader by a Sampler. Its workers fetch ahead, but the sampler moves only
/// when a batch is handed out, so a checkpoint never counts samples that nobody has seen.
///
/// Track the sampler, which must outlive the loader. Workers must not draw from tracked generators,
/// since when they would draw is a matter of timing.
template <class Dataset>
class DataLoader {
 public:
  using Batch = typename Dataset::BatchType;

  /// Of the options, the workers, the jobs in flight and the timeout apply.
  DataLoader(Dataset dataset, Sampler& sampler, torch::data::DataLoaderOptions options = {})
      : dataset_(std::move(dataset)),
        sampler_(&sampler),
        options_(options.enforce_ordering(true).drop_last(false)) {
    // With jobs in flight and no worker to do them, LibTorch would skip that many batches.
    const std::size_t workers = options.workers();
    options_.max_jobs(
        workers == 0 ? 0 : std::max<std::size_t>(options.max_jobs().value_or(2 * workers), 1));
  }

  /// Returns this rank's next batch, on through the epochs, or nothing if Tail::uneven leaves it no
  /// sample. If it throws, the sampler has not moved.
  std::optional<Batch> next() {
    // A load has moved the sampler, or the last call threw.
    if (expected_ != Place{sampler_->position(), sampler_->options().seed}) restart();
    expected_.reset();
    std::optional<Batch> batch;
    if (Sampler(*sampler_).skip() > 0) {
      if (batches_) {
        ++*batches_;
      } else {
        batches_ = loader_->begin();
      }
      batch = std::move(**batches_);
    }
    sampler_->skip();
    expected_ = {sampler_->position(), sampler_->options().seed};
    return batch;
  }

 private:
  using Place = std::pair<Sampler::Position, std::uint64_t>;

  /// What LibTorch takes for its sampler: a copy of ours that runs ahead and never ends.
  struct Lookahead {
    using BatchRequestType = std::vector<std::size_t>;

    void reset() {}
    std::optional<BatchRequestType> next(std::size_t /*batch_size*/) {
      // LibTorch refuses empty batches. A rank that a whole epoch leaves out never gets any.
      const std::int64_t first_epoch = sampler.position().epoch;
      while (sampler.position().epoch <= first_epoch + 1) {
        if (auto indices = sampler.next(); !indices.empty()) return indices;
      }
      return std::nullopt;
    }

    Sampler sampler;
  };
  using Loader = torch::data::StatelessDataLoader<Dataset, Lookahead>;

  void restart() {
    batches_.reset();
    loader_ = nullptr;
    loader_ = std::make_unique<Loader>(dataset_, Lookahead{*sampler_}, options_);
  }

  Dataset dataset_;
  Sampler* sampler_;
  torch::data::DataLoaderOptions options_;
  std::unique_ptr<Loader> loader_;
  std::optional<torch::data::Iterator<Batch>> batches_;
  std::optional<Place> expected_;
};

}  // namespace relight
