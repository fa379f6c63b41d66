#pragma once

#include <mpi.h>
#include <torch/torch.h>

#include <relight/mpi.hpp>
#include <vector>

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

  /// Sums the gradients over the ranks, and moves them to the slices.
  void reduce_gradients(double divisor) {
    std::vector<torch::Tensor> gradients;
    std::vector<std::int64_t> sizes;
    for (const torch::Tensor& parameter : parameters_) {
      const torch::Tensor gradient = std::exchange(parameter.mutable_grad(), {});
      gradients.push_back((gradient.defined() ? gradient : torch::zeros_like(parameter)).flatten());
      sizes.push_back(parameter.numel());
    }
    const torch::Tensor all = torch::cat(gradients);
    MPI_Allreduce(MPI_IN_PLACE, all.data_ptr(), static_cast<int>(all.numel()), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
    gradients = all.div_(divisor).split_with_sizes(sizes);
    for (std::size_t i = 0; i < slices_.size(); ++i)
      slices_[i].mutable_grad() = own_slice(gradients[i]);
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
      MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_FLOAT, parameter.data_ptr(), counts.data(), starts.data(),
                     MPI_FLOAT, MPI_COMM_WORLD);
    }
  }

 private:
  [[nodiscard]] int start_of(int part, const torch::Tensor& tensor) const {
    return static_cast<int>(tensor.numel() * part / parts_);
  }

  [[nodiscard]] torch::Tensor own_slice(const torch::Tensor& tensor) const {
    return tensor.detach().view(-1).slice(0, start_of(part_, tensor), start_of(part_ + 1, tensor));
  }

  std::vector<torch::Tensor> parameters_;
  int part_;
  int parts_;
  std::vector<torch::Tensor> slices_;
};
