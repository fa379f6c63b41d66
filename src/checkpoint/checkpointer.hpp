#pragma once

#include "checkpoint/background_save.hpp"

namespace relight::detail {

/// Makes the saves of one State, and owns what outlives a call: the plan, the staging memory and
/// the save in flight. Calls that take a group are collective, and those that save wait for the
/// save in flight first. It is not for several threads at once.
class Checkpointer {
 public:
  /// The state's own, which is made at the first use.
  static Checkpointer& of(const State& state);

  /// Returns when the file is durable.
  SaveReport save(Group& group, const std::filesystem::path& path, const State& state,
                  const SaveOptions& options, const SaveExtras& extras = {});
  /// Returns when all tensors but those that the fence covers may change.
  std::shared_ptr<BackgroundSave> start(Group& group, const std::filesystem::path& path,
                                        const State& state, const SaveOptions& options,
                                        const Background& background,
                                        const SaveExtras& extras = {});
  /// Writes nothing, and throws what a save would throw for the state's sake.
  void rehearse(Group& group, const State& state);

  /// Null if there is none.
  [[nodiscard]] const std::shared_ptr<BackgroundSave>& in_flight() const { return in_flight_; }
  /// Waits for that, and throws its error unless that has been thrown before.
  void wait(const Group& group);
  /// Local. The save goes on only if someone else holds it.
  void abandon() { in_flight_.reset(); }

  void free_staging() { staging_.reset(); }

 private:
  SaveCache cache_;
  std::shared_ptr<Staging> staging_;
  std::shared_ptr<BackgroundSave> in_flight_;
};

}  // namespace relight::detail
