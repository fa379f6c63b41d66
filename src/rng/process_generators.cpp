#include "rng/process_generators.hpp"

#include <atomic>
#include <map>

#include "base/hash.hpp"
#include "relight/random.hpp"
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

std::atomic<int> open_scopes = 0;

struct GeneratorFinder final : detail::Sink {
  void generator(const std::string& name, bool /*per_rank*/,
                 const std::shared_ptr<Generator>& generator) override {
    found.emplace(name, generator);
  }

  Generators found;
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
}

std::uint64_t worker_seed(std::uint64_t seed, std::int64_t epoch, int rank, int worker) {
  seed = detail::mix(seed, "worker");
  for (const std::int64_t part : {epoch, std::int64_t{rank}, std::int64_t{worker}}) {
    seed = detail::mix(seed, static_cast<std::uint64_t>(part));
  }
  return seed;
}

RandomScope::RandomScope(const State& state, std::optional<std::uint64_t> seed) {
  GeneratorFinder finder;
  detail::Walk::run(detail::all_tracked(state), finder);
  for (const auto& [name, generator] : finder.found)
    saved_.push_back({generator, generator->state()});
  if (seed) {
    for (const auto& [name, generator] : finder.found) generator->reseed(detail::mix(*seed, name));
  }
  ++open_scopes;
}

RandomScope::~RandomScope() {
  for (const Saved& saved : saved_) saved.generator->set_state(saved.state);
  --open_scopes;
}

namespace detail {

void register_generator(const std::string& key, std::shared_ptr<Generator> generator) {
  process_generators().emplace(key, std::move(generator));
}

std::vector<Tracked> all_tracked(const State& state) {
  std::vector<Tracked> tracked = StateAccess::tracked(state);
  tracked.push_back({std::string(reserved_name), {}, [](const Entry& entry) {
                       for (const auto& [key, generator] : process_generators()) {
                         entry[key].track(generator);
                       }
                     }});
  return tracked;
}

void require_no_random_scope() {
  if (open_scopes > 0) throw UsageError("cannot save or load while a RandomScope is open");
}

}  // namespace detail
}  // namespace relight
