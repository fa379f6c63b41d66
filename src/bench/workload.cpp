#include "bench/workload.hpp"

#include <cmath>
#include <set>

#include "base/text.hpp"
#include "base/wire.hpp"
#include "comm/agreement.hpp"
#include "format/file_reader.hpp"
#include "relight/run.hpp"
#include "state/names.hpp"

namespace relight::bench {
namespace {

using detail::cat;
using Parameters = std::vector<std::pair<std::string, Shape>>;

Parameters gpt2_small() {
  constexpr std::int64_t width = 768;
  Parameters all = {{"wte", {50257, width}},
                    {"wpe", {1024, width}},
                    {"ln_f.weight", {width}},
                    {"ln_f.bias", {width}}};
  const Parameters block = {
      {"ln_1", {width}}, {"attn.qkv", {3 * width, width}}, {"attn.proj", {width, width}},
      {"ln_2", {width}}, {"mlp.fc", {4 * width, width}},   {"mlp.proj", {width, 4 * width}}};
  for (int layer = 0; layer < 12; ++layer) {
    for (const auto& [name, shape] : block) {
      all.emplace_back(cat("h.", layer, '.', name, ".weight"), shape);
      all.emplace_back(cat("h.", layer, '.', name, ".bias"), Shape{shape[0]});
    }
  }
  return all;
}

Parameters llama3(int layers, std::int64_t width, std::int64_t hidden) {
  constexpr std::int64_t vocabulary = 128256;
  constexpr std::int64_t key_width = 1024;
  Parameters all = {
      {"embed", {vocabulary, width}}, {"output", {vocabulary, width}}, {"norm", {width}}};
  const Parameters block = {
      {"wq", {width, width}},  {"wk", {key_width, width}},  {"wv", {key_width, width}},
      {"wo", {width, width}},  {"w1", {hidden, width}},     {"w2", {width, hidden}},
      {"w3", {hidden, width}}, {"attention_norm", {width}}, {"ffn_norm", {width}}};
  for (int layer = 0; layer < layers; ++layer) {
    for (const auto& [name, shape] : block)
      all.emplace_back(cat("layers.", layer, '.', name), shape);
  }
  return all;
}

std::int64_t scaled(std::int64_t count, double scale) {
  return std::max<std::int64_t>(std::llround(static_cast<double>(count) * scale), 1);
}

std::vector<TensorSpec> with_adam(const Parameters& parameters, double scale,
                                  bool mixed_precision) {
  std::vector<TensorSpec> tensors;
  for (auto [name, shape] : parameters) {
    shape[0] = scaled(shape[0], scale);
    if (mixed_precision) tensors.push_back({name + ".half", DType::bfloat16, shape});
    for (const char* part : {"", ".exp_avg", ".exp_avg_sq"})
      tensors.push_back({name + part, DType::float32, shape});
  }
  return tensors;
}

std::vector<TensorSpec> sharded(std::vector<TensorSpec> tensors, const std::string& sharding) {
  for (TensorSpec& tensor : tensors) {
    if (sharding != "replicated" && !tensor.shape.empty())
      tensor.split = sharding == "rows" ? 0 : tensor.shape.size() - 1;
  }
  return tensors;
}

/// But for those that take no room: aliases and empty ones.
std::string pack_tensors(const std::filesystem::path& checkpoint) {
  const detail::FileReader file(checkpoint);
  std::set<std::uint64_t> offsets;
  detail::Packer out;
  for (const detail::IndexRow& row : file.contents().tensors.rows()) {
    if (detail::element_count(row.shape) > 0 && offsets.insert(row.offset).second)
      out.put(detail::escape(row.name)).put(row.dtype).put_brief(row.shape);
  }
  if (offsets.empty()) throw UsageError(cat(detail::quote(checkpoint), " has no shared tensors"));
  return out.take();
}

}  // namespace

detail::Box TensorSpec::box_of(int rank, int ranks) const {
  detail::Box box = detail::Box::whole(shape);
  if (!split) return box;
  box.offset[*split] = shape[*split] * rank / ranks;
  box.extent[*split] = (shape[*split] * (rank + 1) / ranks) - box.offset[*split];
  return box;
}

std::vector<TensorSpec> make_workload(const std::string& name, double scale,
                                      const std::string& sharding) {
  std::vector<TensorSpec> tensors;
  if (name == "gpt2") {
    tensors = with_adam(gpt2_small(), scale, false);
  } else if (name == "small") {
    for (std::int64_t i = 0; i < scaled(20'000, scale); ++i)
      tensors.push_back({cat("t.", i), DType::float32, {64, 64}});
  } else {
    tensors = with_adam(name == "llama-8b" ? llama3(32, 4096, 14336) : llama3(80, 8192, 28672),
                        scale, true);
  }
  return sharded(std::move(tensors), sharding);
}

std::vector<TensorSpec> read_workload(detail::Group& group, const std::string& name, double scale,
                                      const std::string& sharding) {
  const std::string packed =
      detail::from_root(group, [&] { return pack_tensors(find_checkpoint(name)); });
  std::vector<TensorSpec> tensors;
  for (detail::Unpacker in(packed); !in.done();) {
    TensorSpec tensor{std::string(in.get_text()), in.get<DType>(), in.get_brief_shape()};
    if (!tensor.shape.empty()) tensor.shape[0] = scaled(tensor.shape[0], scale);
    tensors.push_back(std::move(tensor));
  }
  return sharded(std::move(tensors), sharding);
}

std::uint64_t total_bytes(const std::vector<TensorSpec>& tensors) {
  std::uint64_t total = 0;
  for (const TensorSpec& tensor : tensors) total += detail::byte_count(tensor.dtype, tensor.shape);
  return total;
}

}  // namespace relight::bench
