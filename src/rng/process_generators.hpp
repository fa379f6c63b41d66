#pragma once

#include <memory>
#include <string>
#include <vector>

#include "relight/state.hpp"

namespace relight::detail {

/// Adds or replaces a process-wide generator, as a front end does for its framework's default one.
void register_generator(const std::string& key, std::shared_ptr<Generator> generator);

/// What a front end adds to every state, once the state's own objects have been declared.
struct FrontEnd {
  /// The generators of the devices that this rank uses.
  std::function<void(const Entry&)> declare_generators;
  std::function<void(std::uint64_t seed)> reseed_devices;
  /// What the bits of a step depend on, besides the state.
  std::function<Value::Map(const Entry&)> conditions;
};
void register_front_end(FrontEnd front_end);

/// What `state` tracks, the process-wide generators, and the conditions of exactness.
std::vector<Tracked> all_tracked(const State& state);

/// Runs `work`, and then puts back the process-wide generators that it has drawn from. Unlike a
/// RandomScope, it does not keep other threads from saving meanwhile.
void without_random_trace(const std::function<void()>& work);

/// Throws UsageError inside a RandomScope, where the generators are not those of training.
void require_no_random_scope();

}  // namespace relight::detail
