#pragma once

#include <span>
#include <string>
#include <vector>

#include "relight/entry.hpp"

// What differs between a checkpoint and the live objects is either progress, which a load must
// bring back, or a setting that the user has changed, which it must not undo without a word. The
// two can be told apart by what the program started with, then and now.
namespace relight::detail {

/// What a Run's objects held when the program first called `resume`.
struct Launch {
  /// While that call lasts. Only then are values taken.
  bool is_open = false;
  /// By label. Those that a load has set back have the earlier launch's value.
  Value::Map settings;
  /// By the name of their record: the keys that were set.
  Value::Map flags;
};

/// A value of an object that the program chooses, or that may be one.
struct Setting {
  /// Below the object's entry. Empty for the object itself.
  std::string key{};
  Value current{};
  /// What the file has, if this is a load.
  std::optional<Value> loaded{};
  /// It does not change in training, so a file that has no record of its launch still shows it.
  bool is_fixed = false;
  /// A new one takes over the decay that the old one has had.
  bool is_rate = false;
};

/// Whether `declare_setting` would do anything in this walk.
bool wants_settings(const Entry& entry);
/// Tells the load if the program now starts with another value. Returns the value to use in place
/// of the loaded one, if the user has chosen new settings.
std::optional<Value> declare_setting(const Entry& entry, const Setting& setting);

/// The same for the field `seed` of the `stored` map. Returns the seed to go on with.
std::uint64_t declare_seed(const Entry& entry, std::uint64_t seed,
                           const std::optional<Value>& stored);

/// A yes or no for each of an object's keys, such as whether a parameter is frozen.
struct Flags {
  /// Of the record.
  std::string name{};
  std::vector<std::string> set{};
  /// Only a load needs these.
  std::vector<std::string> unset{};
  /// Such as `requires_grad`. Empty if a flag that the user has changed is not worth a word.
  std::string meaning{};
};

/// Returns the keys whose flag a load must flip, because training had. One that the user has
/// changed stays, and makes the load inexact.
std::vector<std::string> declare_flags(const Entry& entry, Flags flags);

}  // namespace relight::detail
