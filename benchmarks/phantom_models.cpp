#include "phantom_models.hpp"

#include "base/text.hpp"

namespace relight::bench {

using detail::cat;

void Phantom::declare(const Entry& entry) {
  for (Held& held : tensors) {
    // Any address serves, as long as no two count as aliases.
    const TensorView memory{&held, held.spec.dtype, held.box.extent};
    entry[held.spec.name].track(
        ShardedTensor{held.spec.dtype, held.spec.shape, {{held.box.offset, memory}}});
  }
}

Phantom dense_model(const std::string& sharding, int rank, int ranks) {
  Phantom model;
  for (const TensorSpec& spec : make_workload("llama-8b", 1, sharding)) {
    if (model.tensors.size() < 1000)
      model.tensors.push_back({spec, spec.box_of(rank, ranks), rank == 0});
  }
  return model;
}

Phantom expert_model(int rank, int ranks) {
  constexpr int slices = 8;
  constexpr int layers_per_stage = 4;
  constexpr std::int64_t width = 7168;
  constexpr std::int64_t hidden = 2048;
  const int replicas = ranks / least_expert_ranks;
  const int slice = rank % slices;
  const int replica = rank / slices % replicas;
  Phantom model;
  model.stage = rank / slices / replicas;

  const auto add = [&](const std::string& name, const Shape& shape,
                       std::optional<std::size_t> split, bool is_first_replica) {
    for (const std::string part : {".half", "", ".exp_avg", ".exp_avg_sq"}) {
      const TensorSpec spec{name + part, part == ".half" ? DType::bfloat16 : DType::float32, shape,
                            split};
      model.tensors.push_back({spec, spec.box_of(slice, slices), is_first_replica && slice == 0});
    }
  };
  const auto add_mlp = [&](const std::string& name, bool is_first_replica) {
    add(name + ".gate_proj", {hidden, width}, 0, is_first_replica);
    add(name + ".up_proj", {hidden, width}, 0, is_first_replica);
    add(name + ".down_proj", {width, hidden}, 1, is_first_replica);
  };
  for (int i = 0; i < layers_per_stage; ++i) {
    const std::string layer = cat("layers.", (model.stage * layers_per_stage) + i, '.');
    for (const int expert : {2 * replica, (2 * replica) + 1})
      add_mlp(cat(layer, "experts.", expert), true);
    add_mlp(layer + "shared_expert", replica == 0);
    add(layer + "q_b_proj", {24576, 1536}, 0, replica == 0);
    add(layer + "kv_b_proj", {32768, 512}, 0, replica == 0);
    add(layer + "o_proj", {width, 16384}, 1, replica == 0);
    const std::vector<std::pair<const char*, Shape>> whole = {{"q_a_proj", {1536, width}},
                                                              {"kv_a_proj", {576, width}},
                                                              {"q_a_norm", {1536}},
                                                              {"kv_a_norm", {512}},
                                                              {"attention_norm", {width}},
                                                              {"mlp_norm", {width}},
                                                              {"router", {2L * replicas, width}},
                                                              {"router_bias", {2L * replicas}}};
    for (const auto& [name, shape] : whole) add(layer + name, shape, std::nullopt, replica == 0);
  }
  return model;
}

}  // namespace relight::bench
