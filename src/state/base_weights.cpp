#include "state/base_weights.hpp"

#include <atomic>
#include <future>
#include <ranges>
#include <thread>

#include "base/strong_hash.hpp"
#include "base/text.hpp"
#include "state/box.hpp"
#include "state/digest.hpp"
#include "state/tensor_bytes.hpp"
#include "state/walk.hpp"

namespace relight::detail {
namespace {

constexpr unsigned most_hashing_threads = 4;

/// docs/format.md fixes it.
std::string strong_hash(const TensorView& tensor) {
  StrongHash hash;
  const TensorBytes bytes(tensor);
  Buffer staging;
  for_each_block({0, bytes.size()}, Device::buffer_bytes,
                 [&](Range block) { hash.add(bytes.read(block, staging)); });
  return cat(describe(tensor.dtype, tensor.shape), ' ', to_hex(hash.bytes()));
}

bool follow_devices(const NamedTensors& tensors) {
  Devices devices;
  for (const TensorView& tensor : std::views::values(tensors)) add_device(devices, tensor.device);
  for (const auto& device : devices) device->follow_users_stream();
  return !devices.empty();
}

std::map<std::string, std::string> strong_hashes(const NamedTensors& tensors) {
  std::map<std::string, std::string> hashes;
  std::vector<std::pair<const TensorView*, std::string*>> jobs;
  for (const auto& [key, tensor] : tensors) jobs.emplace_back(&tensor, &hashes[key]);
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < jobs.size(); i = next++)
      *jobs[i].second = strong_hash(*jobs[i].first);
  };
  const unsigned threads = follow_devices(tensors) ? 1 : std::thread::hardware_concurrency();
  std::vector<std::future<void>> helpers;
  for (unsigned n = 1; n < std::min(threads, most_hashing_threads); ++n)
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (auto& helper : helpers) helper.get();
  return hashes;
}

}  // namespace

BaseWeights::BaseWeights(const NamedTensors& frozen) {
  for (auto& [key, hash] : strong_hashes(frozen)) known_[key] = {std::move(hash)};
}

Value::Map BaseWeights::unchanged(const NamedTensors& frozen) {
  follow_devices(frozen);
  std::vector<const TensorView*> on_devices;
  for (const auto& [key, tensor] : frozen) {
    if (tensor.device && known_.contains(key)) on_devices.push_back(&tensor);
  }
  const std::vector<std::uint64_t> listed = digests_of(on_devices);
  auto next_digest = listed.begin();

  Value::Map same;
  NamedTensors in_doubt;
  std::map<std::string, std::optional<std::uint64_t>> digests;
  for (const auto& [key, tensor] : frozen) {
    const auto known = known_.find(key);
    if (known == known_.end()) continue;
    const auto digest = digests[key] = tensor.device ? std::optional(*next_digest++) : std::nullopt;
    const auto& [hash, last_digest] = known->second;
    if (digest && digest == last_digest && hash.starts_with(describe(tensor.dtype, tensor.shape))) {
      same[key] = hash;
    } else {
      in_doubt.emplace(key, tensor);
    }
  }
  for (const auto& [key, hash] : strong_hashes(in_doubt)) {
    if (hash != known_[key].hash) continue;
    known_[key].digest = digests[key];
    same[key] = hash;
  }
  return same;
}

void check_base(const Entry& entry, const Value::Map& saved, const NamedTensors& live) {
  const std::map<std::string, std::string> hashes = strong_hashes(live);
  std::vector<std::string> changed;
  for (const auto& [key, hash] : saved) {
    const auto found = hashes.find(key);
    if (found == hashes.end() || found->second != hash.string()) changed.push_back(key);
  }
  if (changed.empty()) return;
  const std::string reason = "it was trained on another base, in " + list_some(changed);
  if (!Walk::of(entry).sink().terms.lenient_about_keys) {
    throw IncompatibleError(reason + ". The file has only their hashes. Start from the same " +
                            "weights, or load with keys = lenient");
  }
  entry.note_inexact(reason);
}

}  // namespace relight::detail
