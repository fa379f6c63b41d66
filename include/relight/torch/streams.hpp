#pragma once

#include <functional>

#include "relight/run.hpp"
#include "relight/streams.hpp"
#include "relight/torch/adapters.hpp"

namespace relight {

/// Makes one step's forward and backward pass over the sampler's next global batch, with the same
/// bits on any number of ranks. The call is collective. `loss_of` gives the sum of the losses of a
/// stream's samples, and must not communicate.
///
/// Afterwards, on every rank, the model has the gradients of the mean loss, which is returned, and
/// the buffers that stream 0 left.
double backward(Streams& streams, Run& run, const torch::nn::Module& model, Sampler& sampler,
                const std::function<at::Tensor(const Stream&)>& loss_of);

}  // namespace relight
