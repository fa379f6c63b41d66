#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "relight/entry.hpp"
#include "relight/mpi.hpp"

namespace relight {

namespace detail {
class Mixture;
class Permutation;
}  // namespace detail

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

/// Describes one data set of a mixture.
struct Source {
  std::size_t size = 0;
  /// Its share of the samples is this over the sum of all weights. With 0 it gives none.
  double weight = 1;
};

struct SamplerOptions {
  /// The data set has so many samples. Leave it at 0 for a mixture.
  std::size_t size = 0;
  /// A step has so many samples on all ranks together. It need not be a multiple of the world size.
  std::size_t global_batch = 1;
  std::uint64_t seed = 0;
  Order order = Order::torch;
  Tail tail = Tail::pad;
  /// This skips an epoch's last batch if it is short.
  bool drop_last = false;
  /// These make the sampler a mixture, whose indices count through the sources one after the other.
  /// After any number of samples, each source has given its exact share to within three. Each goes
  /// through epochs of its own, shuffled in constant memory unless the order is sequential. The
  /// mixture itself stays in epoch 0 for ever, and all its batches are full.
  ///
  /// A load with Settings::new_ones takes other weights, sources that have grown, and new ones at
  /// the end of the list. Any other load sets the weights back, and refuses the rest.
  std::vector<Source> sources{};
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
  /// Returns all of the next global batch, on every rank. It throws UsageError if that depends on
  /// the number of ranks, as an epoch's last batch does unless it is `uneven` or dropped.
  std::vector<std::size_t> next_global();
  /// Consumes that batch without listing it, and returns how many samples were this rank's.
  std::size_t skip();

  /// Says where one of a mixture's indices lies.
  struct Sample {
    std::size_t source = 0;
    std::size_t index = 0;

    bool operator==(const Sample&) const = default;
  };
  /// Throws UsageError for an index that no source has.
  [[nodiscard]] Sample locate(std::size_t index) const;

  [[nodiscard]] Position position() const;
  /// The seed and the weights are the checkpoint's after a load.
  [[nodiscard]] const SamplerOptions& options() const { return options_; }

  void declare(const Entry& entry) override;

 private:
  [[nodiscard]] std::int64_t batch_samples(const Position& position) const;

  /// This rank's positions of the batch that starts at `position`.
  struct Share {
    std::int64_t first;
    std::int64_t stride;
    std::size_t count;
  };
  [[nodiscard]] Share own_share(const Position& position) const;
  std::vector<std::size_t> list(std::int64_t epoch, Share share);

  SamplerOptions options_;
  std::int64_t rank_;
  std::int64_t world_size_;
  Position position_;
  std::shared_ptr<const detail::Permutation> order_;
  std::int64_t order_epoch_ = 0;
  std::shared_ptr<const detail::Mixture> mixture_;
};

}  // namespace relight
