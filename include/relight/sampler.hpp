#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "relight/entry.hpp"
#include "relight/mpi.hpp"

namespace relight {

namespace detail {
class Permutation;
}

enum class Order {
  /// This is the order of PyTorch's DistributedSampler. It takes 4 bytes a sample on each rank.
  torch,
  /// This shuffles in constant memory, for billions of samples.
  streaming,
  sequential,
};

/// Says what happens when the ranks do not divide an epoch's last batch.
enum class Tail {
  /// It is filled up with the epoch's first samples, as DistributedSampler does.
  pad,
  /// The samples left over are skipped, as with its `drop_last`.
  drop,
  /// Every sample comes exactly once. Some ranks get fewer, possibly none.
  uneven,
};

struct SamplerOptions {
  /// The data set has so many samples.
  std::size_t size = 0;
  /// A step has so many samples on all ranks together. It need not be a multiple of the world size.
  std::size_t global_batch = 1;
  std::uint64_t seed = 0;
  Order order = Order::torch;
  Tail tail = Tail::pad;
};

/// Hands out each rank's samples, step by step and epoch after epoch. Its state is a position in
/// the epoch's global order, so it resumes on any number of ranks and with any batch size. It
/// never communicates and draws from no tracked generator. A copy runs ahead on its own.
class Sampler final : public Stateful {
 public:
  /// The sampler stands before the batch that `next` will return.
  struct Position {
    std::int64_t epoch = 0;
    /// So many batches and samples of this epoch were consumed, on all ranks together.
    std::int64_t batches = 0;
    std::int64_t samples = 0;
    /// This counts over all epochs, and includes padding.
    std::int64_t samples_seen = 0;

    bool operator==(const Position&) const = default;
  };

  /// Throws UsageError for options that could never give a batch.
  Sampler(const Communicator& comm, const SamplerOptions& options);

  /// Returns this rank's part of the next global batch. A batch never spans two epochs.
  std::vector<std::size_t> next();
  /// Returns all of the next global batch, on every rank. It throws UsageError unless the tail is
  /// `uneven`, since the others depend on the number of ranks.
  std::vector<std::size_t> next_global();
  /// Consumes that batch without listing it, and returns how many samples were this rank's.
  std::size_t skip();

  [[nodiscard]] Position position() const;
  /// The seed is the checkpoint's after a load.
  [[nodiscard]] const SamplerOptions& options() const { return options_; }

  void declare(const Entry& entry) override;

 private:
  /// So many samples of the order of `epoch`.
  std::vector<std::size_t> list(std::int64_t epoch, std::int64_t first, std::int64_t stride,
                                std::size_t count);
  [[nodiscard]] std::int64_t batch_samples(const Position& position) const;
  [[nodiscard]] std::int64_t first_own(const Position& position) const;

  SamplerOptions options_;
  std::int64_t rank_;
  std::int64_t world_size_;
  Position position_;
  std::shared_ptr<const detail::Permutation> order_;
  std::int64_t order_epoch_ = 0;
};

}  // namespace relight
