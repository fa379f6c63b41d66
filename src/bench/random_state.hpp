#pragma once

#include <cstdlib>
#include <span>

#include "bench/gpu_buffer.hpp"
#include "bench/workload.hpp"
#include "relight/mpi.hpp"
#include "relight/state.hpp"

namespace relight::bench {

/// This rank's part of a workload, in one buffer. Each element depends on its place alone, so any
/// number of ranks can check what another has saved.
class RandomState final : public Stateful {
 public:
  /// Throws UsageError if it does not fit into memory.
  RandomState(std::vector<TensorSpec> specs, const Communicator& comm);

  /// From now on it is saved from a GPU and loaded into it.
  void move_to_gpu(int local_rank);
  /// Null if it is not.
  [[nodiscard]] GpuBuffer* gpu() const { return gpu_.get(); }

  void declare(const Entry& entry) override;

  [[nodiscard]] const std::vector<TensorSpec>& specs() const { return specs_; }
  [[nodiscard]] const std::vector<Shard>& shards() const { return shards_; }
  /// All shards. It starts and ends on a page.
  [[nodiscard]] std::span<char> buffer() const { return {buffer_.get(), buffer_bytes_}; }
  /// Its first bytes, as many as an even share of the file has.
  [[nodiscard]] std::span<char> even_share() const { return buffer().first(share_bytes_); }

  void clear();
  /// Throws IoError if some element is not what it was.
  void verify() const;

 private:
  std::vector<TensorSpec> specs_;
  std::vector<Shard> shards_;
  std::unique_ptr<GpuBuffer> gpu_;
  std::vector<ShardedTensor> tracked_;
  std::size_t share_bytes_ = 0;
  std::size_t buffer_bytes_ = 0;
  std::unique_ptr<char, decltype(&std::free)> buffer_{nullptr, std::free};
};

}  // namespace relight::bench
