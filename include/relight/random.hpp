#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <random>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "relight/generator.hpp"
#include "relight/mpi.hpp"
#include "relight/state.hpp"
#include "relight/std_random.hpp"

namespace relight {

namespace detail {
/// Holds what CPython and NumPy's legacy generator share: MT19937 and one cached gaussian.
class TwisterGenerator : public Generator {
 public:
  /// Returns a number from 0 up to but not including 1, with 53 random bits.
  double random();
  double uniform(double low, double high);

  [[nodiscard]] Value state() const override;
  void check_state(const Value& state) const override;
  void set_state(const Value& state) override;
  void reseed(std::uint64_t seed) override;

 protected:
  std::mt19937 engine_;
  std::optional<double> spare_gaussian_;
};
}  // namespace detail

/// Gives the numbers of CPython's `random.Random`, draw for draw. Bad arguments throw UsageError.
class PythonRandom final : public detail::TwisterGenerator {
 public:
  PythonRandom() { seed(0); }
  template <std::integral T>
  explicit PythonRandom(T number) {
    seed(number);
  }

  template <std::integral T>
  void seed(T number) {
    const auto bits = static_cast<std::uint64_t>(number);
    const std::uint64_t size = std::cmp_less(number, 0) ? 0 - bits : bits;
    seed(std::array{static_cast<std::uint32_t>(size), static_cast<std::uint32_t>(size >> 32)});
  }
  /// Takes an integer of any size, with its least significant word first.
  void seed(std::span<const std::uint32_t> words);

  /// Returns up to 64 bits.
  std::uint64_t getrandbits(int bits);
  /// Works like `getrandbits` for any size, and puts the least significant word first.
  std::vector<std::uint32_t> getrandwords(std::size_t bits);
  std::int64_t randrange(std::int64_t stop) { return randrange(0, stop); }
  std::int64_t randrange(std::int64_t start, std::int64_t stop, std::int64_t step = 1);
  double gauss(double mu = 0, double sigma = 1);

  template <std::ranges::random_access_range Range>
  void shuffle(Range&& items) {
    const auto first = std::ranges::begin(items);
    for (auto i = std::ranges::distance(items) - 1; i > 0; --i) {
      std::iter_swap(first + i, first + randrange(i + 1));
    }
  }
};

/// Gives the numbers of NumPy's legacy `RandomState` for `random`, `uniform` and `normal`.
class NumpyRandomState final : public detail::TwisterGenerator {
 public:
  explicit NumpyRandomState(std::uint32_t number = 0) { seed(number); }

  void seed(std::uint32_t number);
  double normal(double mean = 0, double deviation = 1);
};

/// Gives the numbers of NumPy's `default_rng(seed)` for `random` and `uniform`.
class NumpyPcg64 final : public Generator {
 public:
  explicit NumpyPcg64(std::uint64_t seed = 0) { reseed(seed); }

  std::uint64_t random_raw();
  double random();
  double uniform(double low, double high);

  [[nodiscard]] Value state() const override;
  void check_state(const Value& state) const override;
  void set_state(const Value& state) override;
  void reseed(std::uint64_t seed) override;

 private:
  /// 128 bits each, high half first.
  std::array<std::uint64_t, 2> state_{};
  std::array<std::uint64_t, 2> increment_{};
};

/// These are the process-wide generators, which every State tracks. Only one thread at a time may
/// use them.
PythonRandom& python_random();
std::mt19937_64& std_engine();

/// Seeds the process-wide generators, and LibTorch's if the program includes torch.hpp, differently
/// on each rank. The call is local. Build a replicated model before it, and resume after it.
void seed_all(const Communicator& comm, std::uint64_t seed);

/// Returns a seed for one data worker in one epoch. Use all of its 64 bits.
std::uint64_t worker_seed(std::uint64_t seed, std::int64_t epoch, int rank, int worker);

/// Returns a seed for one sample's augmentation, which so depends neither on the ranks nor on the
/// data workers.
std::uint64_t sample_seed(std::uint64_t seed, std::int64_t epoch, std::size_t index);
inline NumpyPcg64 sample_random(std::uint64_t seed, std::int64_t epoch, std::size_t index) {
  return NumpyPcg64(sample_seed(seed, epoch, index));
}

/// While this lives, draws do not count: it ends by putting back every generator that `state`
/// tracks. So validation leaves training as it would have been. With a seed, the draws are also the
/// same each time. It is local, and saves and loads are refused while it lives.
class RandomScope {
 public:
  explicit RandomScope(const State& state, std::optional<std::uint64_t> seed = std::nullopt);
  ~RandomScope();
  RandomScope(const RandomScope&) = delete;
  RandomScope& operator=(const RandomScope&) = delete;

 private:
  friend class Streams;

  struct Saved {
    std::string name;
    bool per_rank;
    std::shared_ptr<Generator> generator;
    Value state;
  };

  void reseed(std::uint64_t seed) const;

  std::vector<Saved> saved_;
};

}  // namespace relight
