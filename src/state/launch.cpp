#include "state/launch.hpp"

#include <algorithm>
#include <chrono>

#include "base/clock.hpp"
#include "base/text.hpp"
#include "state/json.hpp"
#include "state/names.hpp"
#include "state/secrets.hpp"
#include "state/walk.hpp"

namespace relight::detail {
namespace {

using Keys = std::vector<std::string>;

std::optional<double> number_in(const Value& value) {
  if (value.type() == Value::Type::integer) return static_cast<double>(value.integer());
  return value.type() == Value::Type::real ? std::optional(value.real()) : std::nullopt;
}

bool is_same_setting(const Value& a, const Value& b) {
  return a == b || (a.type() != b.type() && number_in(a) && number_in(a) == number_in(b));
}

/// A start time differs at every launch, and is tracked in order to be set back.
bool is_clock_reading(const Value& value) {
  constexpr double long_start_seconds = 3600;
  const double number = number_in(value).value_or(0);
  const auto is_recent = [&](double now) {
    return number > now - std::min(long_start_seconds, now / 2) && number <= now + 1;
  };
  const std::chrono::duration<double> uptime = std::chrono::steady_clock::now().time_since_epoch();
  return is_recent(unix_time()) || (std::trunc(number) != number && is_recent(uptime.count()));
}

bool is_secret(const std::string& label, const Value& value) {
  const Value named = Value::Map{{label, value}};
  return without_secrets(named) != named;
}

/// What this launch started with. Null if that is not known.
const Value* launched_with(Launch* launch, const std::string& label, const Setting& setting) {
  if (launch != nullptr) {
    if (launch->is_open) launch->settings.try_emplace(label, setting.current);
    if (const auto found = launch->settings.find(label); found != launch->settings.end())
      return &found->second;
  }
  return setting.is_fixed ? &setting.current : nullptr;
}

Keys in_one_only(const Keys& a, const Keys& b) {
  Keys result;
  std::ranges::set_symmetric_difference(a, b, std::back_inserter(result));
  return result;
}

Keys sorted_keys(const Value& list) {
  auto keys = list.as<Keys>();
  std::ranges::sort(keys);
  return keys;
}

}  // namespace

bool wants_settings(const Entry& entry) {
  const Sink& sink = Walk::of(entry).sink();
  return sink.loading() || (sink.launch != nullptr && sink.launch->is_open);
}

std::optional<Value> declare_setting(const Entry& entry, const Setting& setting) {
  if (!wants_settings(entry)) return std::nullopt;
  Sink& sink = Walk::of(entry).sink();
  const std::string label = label_of(setting.key.empty() ? entry : entry[setting.key]);
  if (is_clock_reading(setting.current) || is_secret(label, setting.current)) return std::nullopt;
  const Value* now = launched_with(sink.launch, label, setting);
  if (now == nullptr || !setting.loaded || is_secret(label, *setting.loaded)) return std::nullopt;

  const Value& loaded = *setting.loaded;
  const Value* record = sink.stored_record(record::settings);
  const Value* before = record != nullptr ? record->find(label) : nullptr;
  if (before == nullptr && setting.is_fixed) before = &loaded;
  if (before == nullptr || is_same_setting(*before, *now) || is_same_setting(loaded, *now))
    return std::nullopt;

  const std::string change =
      cat(label, " was ", abbreviate(*before), " and is now ", abbreviate(*now));
  if (!sink.terms.takes_new_settings) {
    sink.note_overwritten_setting(change);
    // The next launch must be told again.
    if (Launch* launch = sink.launch)
      sink.on_loaded([launch, label, value = *before] { launch->settings[label] = value; });
    return std::nullopt;
  }
  sink.note_inexact("the setting " + change);
  const double old_rate = number_in(*before).value_or(0);
  if (!setting.is_rate || old_rate == 0 || loaded == *before) return *now;
  return number_in(loaded).value_or(0) / old_rate * number_in(*now).value_or(0);
}

std::uint64_t declare_seed(const Entry& entry, std::uint64_t seed,
                           const std::optional<Value>& stored) {
  Setting setting{.key = "seed", .current = seed, .is_fixed = true};
  if (stored) setting.loaded = stored->at("seed");
  return declare_setting(entry, setting)
      .value_or(setting.loaded.value_or(seed))
      .as<std::uint64_t>();
}

std::optional<Value> exchange_number(const Entry& entry, const Value& current) {
  const std::optional<Value> stored = entry.exchange(current);
  const std::optional<Value> chosen =
      declare_setting(entry, {.current = current, .loaded = stored});
  return chosen ? chosen : stored;
}

Keys declare_flags(const Entry& entry, Flags flags) {
  const Entry place = Walk::of(entry).companion(entry, record::notes)["$" + flags.name];
  std::ranges::sort(flags.set);
  Keys at_launch = flags.set;
  if (Launch* launch = Walk::of(entry).sink().launch) {
    if (launch->is_open) launch->flags.try_emplace(place.name(), Value::of(flags.set));
    if (const auto found = launch->flags.find(place.name()); found != launch->flags.end())
      at_launch = found->second.as<Keys>();
  }
  const auto stored = place.exchange(Value::Map{
      {"set", Value::of(flags.set)}, {"flipped", Value::of(in_one_only(flags.set, at_launch))}});
  if (!stored) return {};

  const Keys saved = sorted_keys(stored->at("set"));
  const Keys by_user =
      in_one_only(at_launch, in_one_only(saved, sorted_keys(stored->at("flipped"))));
  std::ranges::sort(flags.unset);
  Keys to_flip;
  Keys to_tell;
  for (const std::string& key : in_one_only(saved, flags.set)) {
    if (std::ranges::binary_search(flags.set, key) || std::ranges::binary_search(flags.unset, key))
      (std::ranges::binary_search(by_user, key) ? to_tell : to_flip).push_back(key);
  }
  if (!to_tell.empty() && !flags.meaning.empty())
    entry.note_inexact(cat(flags.meaning, " is not as it was saved for ", list_some(to_tell)));
  return to_flip;
}

}  // namespace relight::detail
