#include "data/mixture.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/hash.hpp"
#include "base/text.hpp"
#include "data/permutation.hpp"
#include "relight/error.hpp"

namespace relight::detail {
namespace {

__extension__ using Wide = unsigned __int128;

constexpr std::uint64_t most_samples = std::uint64_t{1} << 62;
/// What the whole-numbered weights add up to, but for rounding.
constexpr double whole_weight = 0x1p60;

std::string percent(double share) { return cat(std::round(share * 1e6) / 1e4, '%'); }

}  // namespace

Mixture::Mixture(const std::vector<Source>& sources) {
  for (const Source& source : sources) parts_.push_back({source});
  add_up();
}

Mixture::Mixture(const Value& stored) : start_(stored.at("start").integer()) {
  for (const Value& part : stored.at("sources").list()) {
    parts_.push_back({{part.at("size").as<std::size_t>(), part.at("weight").real()},
                      part.at("epoch").as<std::uint64_t>(),
                      part.at("samples").as<std::uint64_t>(),
                      part.at("earlier_sizes").as<std::vector<std::uint64_t>>()});
    const Part& last = parts_.back();
    if (last.samples >= last.source.size || !std::ranges::is_sorted(last.earlier_sizes) ||
        (!last.earlier_sizes.empty() && last.earlier_sizes.back() >= last.source.size)) {
      throw_not_a("a source's position", part);
    }
  }
  add_up();
}

Value Mixture::to_value() const {
  Value::List sources;
  for (const Part& part : parts_) {
    sources.emplace_back(Value::Map{{"size", part.source.size},
                                    {"weight", part.source.weight},
                                    {"epoch", part.epoch},
                                    {"samples", part.samples},
                                    {"earlier_sizes", Value::of(part.earlier_sizes)}});
  }
  return Value::Map{{"start", start_}, {"sources", std::move(sources)}};
}

void Mixture::add_up() {
  double total = 0;
  for (const Part& part : parts_) {
    if (!std::isfinite(part.source.weight) || part.source.weight < 0)
      throw UsageError("a source's weight must be finite and not negative");
    total += part.source.weight;
  }
  if (total == 0 || !std::isfinite(total))
    throw UsageError("the weights of a mixture must have a positive, finite sum");
  weights_before_ = sizes_before_ = {0};
  for (const Part& part : parts_) {
    if (part.source.size == 0 || part.source.size > most_samples - sizes_before_.back())
      throw UsageError("each source of a mixture needs a sample, and all may have 2^62 together");
    const auto weight = static_cast<std::uint64_t>(part.source.weight / total * whole_weight);
    weights_before_.push_back(weights_before_.back() + weight);
    sizes_before_.push_back(sizes_before_.back() + part.source.size);
  }
}

std::vector<Source> Mixture::sources() const {
  std::vector<Source> sources(parts_.size());
  std::ranges::transform(parts_, sources.begin(), &Part::source);
  return sources;
}

double Mixture::share_of(std::size_t source) const {
  return static_cast<double>(weights_before_[source + 1] - weights_before_[source]) / whole_weight;
}

std::size_t Mixture::cut(std::size_t first, std::size_t end) const {
  const std::span<const std::uint64_t> sums(weights_before_);
  const std::uint64_t half = (sums[first] + sums[end]) / 2;
  const auto inner = sums.subspan(first + 1, end - first - 2);
  const auto below =
      static_cast<std::size_t>(std::ranges::lower_bound(inner, half) - inner.begin());
  return first + 1 + below;
}

std::uint64_t Mixture::left_of(std::size_t first, std::size_t middle, std::size_t end,
                               std::uint64_t count) const {
  const std::uint64_t left = weights_before_[middle] - weights_before_[first];
  const std::uint64_t both = weights_before_[end] - weights_before_[first];
  return both == 0 ? 0 : static_cast<std::uint64_t>(((Wide{count} * left) + (both / 2)) / both);
}

std::uint64_t Mixture::taken_from(std::size_t source, std::uint64_t count) const {
  for (std::size_t first = 0, end = parts_.size(); end - first > 1;) {
    const std::size_t middle = cut(first, end);
    const std::uint64_t left = left_of(first, middle, end, count);
    count = source < middle ? left : count - left;
    (source < middle ? end : first) = middle;
  }
  return count;
}

std::uint64_t Mixture::at(std::int64_t number, Order order, std::uint64_t seed) const {
  auto before = static_cast<std::uint64_t>(number - start_);
  std::size_t source = 0;
  for (std::size_t end = parts_.size(); end - source > 1;) {
    const std::size_t middle = cut(source, end);
    const std::uint64_t left = left_of(source, middle, end, before);
    const bool goes_left = left_of(source, middle, end, before + 1) > left;
    before = goes_left ? left : before - left;
    (goes_left ? end : source) = middle;
  }

  const Part& part = parts_[source];
  const std::uint64_t epoch = part.epoch + ((part.samples + before) / part.source.size);
  const std::uint64_t position = (part.samples + before) % part.source.size;
  std::uint64_t first = 0;
  std::uint64_t end = part.source.size;
  if (epoch == part.epoch) {
    const auto later = std::ranges::upper_bound(part.earlier_sizes, position);
    if (later != part.earlier_sizes.begin()) first = *std::prev(later);
    if (later != part.earlier_sizes.end()) end = *later;
  }
  const Permutation shuffle(order == Order::sequential ? order : Order::streaming, end - first,
                            mix(mix(seed, source), first), epoch);
  return sizes_before_[source] + first + shuffle.at(position - first);
}

std::vector<std::string> Mixture::change(const std::vector<Source>& sources, std::int64_t number) {
  if (sources.size() < parts_.size()) {
    throw IncompatibleError(cat("the mixture had ", parts_.size(), " sources and now has ",
                                sources.size(), ". To retire one, give it the weight 0"));
  }
  Mixture next(sources);
  next.start_ = number;
  std::vector<std::string> effects;
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    const std::uint64_t size = parts_[i].source.size;
    if (sources[i].size < size) {
      throw IncompatibleError(cat("source ", i, " had ", size, " samples and now has ",
                                  sources[i].size,
                                  ". Sources may only grow, and new ones go last"));
    }
    const std::uint64_t taken =
        parts_[i].samples + taken_from(i, static_cast<std::uint64_t>(number - start_));
    Part& part = next.parts_[i];
    part.epoch = parts_[i].epoch + (taken / size);
    part.samples = taken % size;
    if (taken < size) part.earlier_sizes = parts_[i].earlier_sizes;
    if (sources[i].size > size) {
      if (part.samples > 0) part.earlier_sizes.push_back(size);
      effects.push_back(cat("source ", i, " has grown from ", size, " to ", sources[i].size,
                            " samples, and its epoch ", part.epoch, " takes the new ones ",
                            part.samples > 0
                                ? cat("after the ", size - part.samples, " that are left")
                                : "in from its start"));
    }
    // Weights of 1 and 2 are those of 0.1 and 0.2, whatever the last bits say.
    if (std::abs(next.share_of(i) - share_of(i)) > 1e-12 * share_of(i)) {
      effects.push_back(cat("source ", i, " gave ", percent(share_of(i)),
                            " of the samples, and gives ", percent(next.share_of(i)),
                            " from now on"));
    }
  }
  for (std::size_t i = parts_.size(); i < sources.size(); ++i) {
    effects.push_back(cat("source ", i, " is new, and gives ", percent(next.share_of(i)),
                          " of the samples from now on"));
  }
  if (!effects.empty()) *this = std::move(next);
  return effects;
}

}  // namespace relight::detail
