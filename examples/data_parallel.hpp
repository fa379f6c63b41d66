#pragma once

#include <mpi.h>
#include <torch/torch.h>

#include <relight/mpi.hpp>
#include <vector>

/// For `cuda`, a GPU by the rank on this host, set up to give the same bits each time.
inline torch::Device choose_device(const std::string& kind) {
  if (kind == "cpu") return torch::kCPU;
  if (!torch::cuda::is_available())
    throw std::runtime_error("--device cuda needs a GPU, and a LibTorch with CUDA");
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  const auto index = static_cast<c10::DeviceIndex>(relight::Communicator(host).rank() %
                                                   torch::cuda::device_count());
  MPI_Comm_free(&host);
  setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", /*replace=*/0);
  at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
  at::accelerator::setDeviceIndex(index);
  return {torch::kCUDA, index};
}

/// Data parallelism over MPI. If `sharded`, each rank updates only its slice of each parameter.
class DataParallel {
 public:
  DataParallel(std::vector<torch::Tensor> parameters, const relight::Communicator& world,
               bool sharded)
      : parameters_(std::move(parameters)),
        part_(sharded ? world.rank() : 0),
        parts_(sharded ? world.size() : 1) {
    for (const torch::Tensor& parameter : parameters_) slices_.push_back(own_slice(parameter));
  }

  /// For the optimizer. They share the parameters' memory, from which Relight tells whose slices
  /// they are: it saves their moments as shards, with no further word from us.
  [[nodiscard]] const std::vector<torch::Tensor>& slices() const { return slices_; }

  /// Sums the gradients over the ranks. They go through the host, so any MPI will do.
  void reduce_gradients(double divisor) {
    std::vector<torch::Tensor> gradients;
    std::vector<std::int64_t> sizes;
    for (const torch::Tensor& parameter : parameters_) {
      const torch::Tensor& gradient = parameter.grad();
      gradients.push_back((gradient.defined() ? gradient : torch::zeros_like(parameter)).flatten());
      sizes.push_back(parameter.numel());
    }
    const torch::Tensor all = torch::cat(gradients).cpu();
    MPI_Allreduce(MPI_IN_PLACE, all.data_ptr(), static_cast<int>(all.numel()), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
    gradients = all.div_(divisor).to(parameters_[0].device()).split_with_sizes(sizes);
    for (std::size_t i = 0; i < parameters_.size(); ++i)
      parameters_[i].mutable_grad() = gradients[i];
  }

  void move_gradients_to_slices() {
    for (std::size_t i = 0; i < slices_.size(); ++i) {
      slices_[i].mutable_grad() =
          own_slice(std::exchange(parameters_[i].mutable_grad(), {}).contiguous());
    }
  }

  /// After the optimizer's step, gives every rank the others' slices.
  void share_updates() const {
    if (parts_ == 1) return;
    for (const torch::Tensor& parameter : parameters_) {
      std::vector<int> starts;
      std::vector<int> counts;
      for (int part = 0; part < parts_; ++part) {
        starts.push_back(start_of(part, parameter));
        counts.push_back(start_of(part + 1, parameter) - starts.back());
      }
      const torch::Tensor on_host = parameter.detach().cpu();
      MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_FLOAT, on_host.data_ptr(), counts.data(), starts.data(),
                     MPI_FLOAT, MPI_COMM_WORLD);
      if (!parameter.is_cpu()) parameter.detach().copy_(on_host);
    }
  }

 private:
  /// In whole vectors of the CPU. A kernel may round the elements after its last whole vector in
  /// another way, so those must be the same ones on any number of ranks.
  [[nodiscard]] int start_of(int part, const torch::Tensor& tensor) const {
    return static_cast<int>(part == parts_ ? tensor.numel()
                                           : tensor.numel() * part / parts_ / 64 * 64);
  }

  [[nodiscard]] torch::Tensor own_slice(const torch::Tensor& tensor) const {
    return tensor.detach().view(-1).slice(0, start_of(part_, tensor), start_of(part_ + 1, tensor));
  }

  std::vector<torch::Tensor> parameters_;
  int part_;
  int parts_;
  std::vector<torch::Tensor> slices_;
};
