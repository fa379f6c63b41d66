#include "relight/torch/streams.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <torch/nn/module.h>

#include "data/stream_shares.hpp"
#include "torch/tensors.hpp"

namespace relight {
namespace {

using Tensors = std::vector<at::Tensor>;

/// Gradients are added up as T, on the host.
template <class T>
class GradientSum {
 public:
  /// Keeps its memory if the size stays.
  void begin(const Streams& streams, Tensors parameters) {
    parameters_ = std::move(parameters);
    std::size_t size = 0;
    for (const at::Tensor& parameter : parameters_) size += numbers_in(parameter);
    if (!sum_ || size != size_) sum_ = std::make_unique<StreamSum<T>>(streams, size);
    size_ = size;
    sum_->clear();
  }

  /// Takes the gradients away from the parameters.
  void add(int stream) {
    Tensors on_host;
    std::vector<std::span<const T>> parts;
    for (const at::Tensor& parameter : parameters_) {
      at::Tensor gradient = std::exchange(parameter.mutable_grad(), {});
      if (!gradient.defined()) gradient = at::zeros(parameter.sizes(), parameter.scalar_type());
      on_host.push_back(gradient.detach()
                            .to_dense()
                            .to(at::kCPU, wide_type(parameter))
                            .resolve_conj()
                            .resolve_neg()
                            .contiguous());
      parts.emplace_back(static_cast<const T*>(on_host.back().const_data_ptr()),
                         numbers_in(parameter));
    }
    sum_->add_parts(stream, parts);
  }

  void finish(double divisor) {
    T* next = const_cast<T*>(sum_->total().data());
    for (const at::Tensor& parameter : parameters_) {
      const at::Tensor total = at::from_blob(next, parameter.sizes(), wide_type(parameter));
      parameter.mutable_grad() = total.div(divisor).to(parameter.options());
      next += numbers_in(parameter);
    }
  }

 private:
  static std::size_t numbers_in(const at::Tensor& parameter) {
    return static_cast<std::size_t>(parameter.numel()) * (parameter.is_complex() ? 2 : 1);
  }
  static at::ScalarType wide_type(const at::Tensor& parameter) {
    constexpr at::ScalarType real = c10::CppTypeToScalarType<T>::value;
    return parameter.is_complex() ? c10::toComplexType(real) : real;
  }

  Tensors parameters_;
  std::size_t size_ = 0;
  std::unique_ptr<StreamSum<T>> sum_;
};

struct Sums {
  GradientSum<float> narrow;
  GradientSum<double> wide;
};

Tensors copies_of(const Tensors& tensors) {
  Tensors copies;
  for (const at::Tensor& tensor : tensors) copies.push_back(tensor.detach().clone());
  return copies;
}

void assign(const Tensors& targets, const Tensors& sources) {
  for (std::size_t i = 0; i < targets.size(); ++i) targets[i].detach().copy_(sources[i]);
}

/// Rank 0 runs stream 0. Only what that has changed travels.
void share_buffers(detail::Group& group, const Tensors& buffers, const Tensors& before,
                   const Tensors& after_stream_0) {
  std::vector<std::uint64_t> changed(buffers.size());
  for (std::size_t i = 0; i < after_stream_0.size(); ++i)
    changed[i] = after_stream_0[i].equal(before[i]) ? 0 : 1;
  group.all_reduce(changed, detail::Group::Reduction::max);
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (changed[i] == 0) continue;
    const at::Tensor bytes = at::empty(buffers[i].sizes(), buffers[i].scalar_type());
    if (group.is_root()) bytes.copy_(after_stream_0[i]);
    group.broadcast_bytes({static_cast<char*>(bytes.data_ptr()), bytes.nbytes()}, 0);
    buffers[i].detach().copy_(bytes);
  }
}

}  // namespace

double backward(Streams& streams, Run& run, const torch::nn::Module& model, Sampler& sampler,
                const std::function<at::Tensor(const Stream&)>& loss_of) {
  std::shared_ptr<void>& scratch = detail::StreamsAccess::scratch(streams);
  if (!scratch) scratch = std::make_shared<Sums>();
  Sums& sums = *static_cast<Sums*>(scratch.get());

  Tensors parameters = detail::distinct_parameters(model.parameters());
  std::erase_if(parameters, [](const at::Tensor& parameter) { return !parameter.requires_grad(); });
  std::array<Tensors, 2> by_width;
  for (const at::Tensor& parameter : parameters) {
    parameter.mutable_grad().reset();
    by_width[c10::toRealValueType(parameter.scalar_type()) == at::kDouble ? 1 : 0].push_back(
        parameter);
  }
  sums.narrow.begin(streams, by_width[0]);
  sums.wide.begin(streams, by_width[1]);
  // The loss, then whether each parameter has a gradient.
  StreamSum<double> tally(streams, 1 + parameters.size());

  Tensors buffers = model.buffers();
  std::erase_if(buffers, [](const at::Tensor& buffer) { return !buffer.defined(); });
  const Tensors before = copies_of(buffers);
  Tensors after_stream_0;
  const std::vector<std::size_t> batch = sampler.next_global();
  streams.for_each(run.state(), run.step(), batch, [&](const Stream& stream) {
    const at::Tensor loss = loss_of(stream);
    loss.backward();
    std::vector<double> counts = {loss.item<double>()};
    for (const at::Tensor& parameter : parameters)
      counts.push_back(parameter.grad().defined() ? 1 : 0);
    tally.add(stream.number, counts);
    sums.narrow.add(stream.number);
    sums.wide.add(stream.number);
    if (stream.number == 0) after_stream_0 = copies_of(buffers);
    assign(buffers, before);
  });

  const auto samples = static_cast<double>(batch.size());
  sums.narrow.finish(samples);
  sums.wide.finish(samples);
  const std::span<const double> totals = tally.total();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (totals[1 + i] == 0) parameters[i].mutable_grad().reset();
  }
  share_buffers(*detail::StreamsAccess::group(streams), buffers, before, after_stream_0);
  return totals[0] / samples;
}

}  // namespace relight
