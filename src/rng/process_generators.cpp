#include "rng/process_generators.hpp"

#include <atomic>
#include <map>

#include "base/hash.hpp"
#include "relight/random.hpp"
#include "state/conditions.hpp"
#include "state/names.hpp"
#include "state/walk.hpp"

namespace relight {
namespace {

using Generators = std::map<std::string, std::shared_ptr<Generator>>;

Generators& process_generators() {
  static Generators generators = {
      {"python_random", std::shared_ptr<Generator>(std::shared_ptr<void>(), &python_random())},
      {"std_engine", std::make_shared<detail::StdGenerator<std::mt19937_64>>(std_engine())}};
  return generators;
}

std::vector<detail::FrontEnd>& front_ends() {
  static std::vector<detail::FrontEnd> all;
  return all;
}

std::atomic<int> open_scopes = 0;

struct GeneratorFinder final : detail::Sink {
  void generator(const std::string& name, bool per_rank,
                 const std::shared_ptr<Generator>& generator) override {
    found.emplace(name, std::pair(per_rank, generator));
  }

  std::map<std::string, std::pair<bool, std::shared_ptr<Generator>>> found;
};

}  // namespace

PythonRandom& python_random() {
  static PythonRandom generator;
  return generator;
}

std::mt19937_64& std_engine() {
  static std::mt19937_64 engine;
  return engine;
}

void seed_all(const Communicator& comm, std::uint64_t seed) {
  for (const auto& [key, generator] : process_generators()) {
    generator->reseed(detail::mix(detail::mix(seed, key), static_cast<std::uint64_t>(comm.rank())));
  }
  for (const detail::FrontEnd& front_end : front_ends()) {
    front_end.reseed_devices(
        detail::mix(detail::mix(seed, "device"), static_cast<std::uint64_t>(comm.rank())));
  }
}

std::uint64_t worker_seed(std::uint64_t seed, std::int64_t epoch, int rank, int worker) {
  seed = detail::mix(seed, "worker");
  for (const std::int64_t part : {epoch, std::int64_t{rank}, std::int64_t{worker}}) {
    seed = detail::mix(seed, static_cast<std::uint64_t>(part));
  }
  return seed;
}

std::uint64_t sample_seed(std::uint64_t seed, std::int64_t epoch, std::size_t index) {
  return detail::mix(detail::mix(detail::mix(seed, "sample"), static_cast<std::uint64_t>(epoch)),
                     index);
}

RandomScope::RandomScope(const State& state, std::optional<std::uint64_t> seed) {
  GeneratorFinder finder;
  detail::Walk::run(detail::all_tracked(state), finder);
  for (const auto& [name, found] : finder.found)
    saved_.push_back({name, found.first, found.second, found.second->state()});
  if (seed) reseed(*seed);
  ++open_scopes;
}

void RandomScope::reseed(std::uint64_t seed) const {
  for (const Saved& saved : saved_) saved.generator->reseed(detail::mix(seed, saved.name));
}

RandomScope::~RandomScope() {
  for (const Saved& saved : saved_) saved.generator->set_state(saved.state);
  --open_scopes;
}

namespace detail {

void register_generator(const std::string& key, std::shared_ptr<Generator> generator) {
  process_generators()[key] = std::move(generator);
}

void register_front_end(FrontEnd front_end) { front_ends().push_back(std::move(front_end)); }

std::vector<Tracked> all_tracked(const State& state) {
  const auto declare_generators = [](const Entry& entry) {
    for (const auto& [key, generator] : process_generators()) entry[key].track(generator);
    for (const FrontEnd& front_end : front_ends()) front_end.declare_generators(entry);
  };
  const auto declare_all_conditions = [](const Entry& entry) {
    Value::Map conditions = Walk::of(entry).conditions;
    for (const FrontEnd& front_end : front_ends()) conditions.merge(front_end.conditions(entry));
    if (const Devices& devices = Walk::of(entry).sink().devices; !devices.empty())
      conditions.emplace("gpu", devices.front()->model());
    declare_conditions(entry, conditions);
  };
  std::vector<Tracked> tracked = StateAccess::tracked(state);
  if (StateAccess::is_bare(state)) return tracked;
  tracked.push_back({std::string(reserved_name), {}, declare_generators});
  tracked.push_back({std::string(conditions_name), {}, declare_all_conditions});
  return tracked;
}

void without_random_trace(const std::function<void()>& work) {
  std::vector<std::pair<std::shared_ptr<Generator>, Value>> before;
  for (const auto& [key, generator] : process_generators())
    before.emplace_back(generator, generator->state());
  work();
  for (const auto& [generator, state] : before) {
    if (generator->state() != state) generator->set_state(state);
  }
}

void require_no_random_scope() {
  if (open_scopes > 0) throw UsageError("cannot save or load while a RandomScope is open");
}

}  // namespace detail
}  // namespace relight
