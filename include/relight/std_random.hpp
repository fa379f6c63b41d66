#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <locale>
#include <memory>
#include <random>
#include <sstream>
#include <string>
#include <typeinfo>
#include <vector>

#include "relight/entry.hpp"
#include "relight/error.hpp"

// Makes the standard library's engines and distributions trackable. Include random.hpp instead.
namespace relight {
namespace detail {

/// A seed sequence that hands out the given words.
struct FixedWords {
  using result_type = std::uint32_t;
  std::vector<std::uint32_t> words;

  template <class Out>
  void generate(Out begin, Out end) const {
    std::copy_n(words.begin(), end - begin, begin);
  }
};

/// A seed sequence in which every word depends on all 64 bits.
std::uint32_t seed_word(std::uint64_t seed, std::uint64_t index);
struct SpreadSeed {
  using result_type = std::uint32_t;
  std::uint64_t seed;

  template <class Out>
  void generate(Out begin, Out end) const {
    for (std::uint64_t index = 0; begin != end; ++begin) *begin = seed_word(seed, index++);
  }
};

template <class T>
std::string to_classic_text(const T& object) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out << object;
  return out.str();
}

/// The parameters of a std::mersenne_twister_engine that its state depends on.
struct TwisterShape {
  std::size_t word_bits;
  std::size_t state_words;
  std::size_t shift_words;
  std::size_t mask_bits;
  std::uint64_t xor_mask;
};

struct TwisterRestart {
  FixedWords seed;
  std::uint64_t discard = 0;
};

Value twister_state(const TwisterShape& shape, const std::string& text);
TwisterRestart twister_restart(const TwisterShape& shape, const Value& state);
Value text_state(const std::type_info& type, std::string text);
const std::string& text_of_state(const std::type_info& type, const Value& state);

template <class T>
concept Twister = requires { T::state_size + T::shift_size + T::xor_mask + T::tempering_u; };

// In this order: asking whether a LibTorch module can be called is a hard error.
template <class T>
concept StdEngine = requires(T engine, std::seed_seq seed) {
  engine.seed(seed);
  engine.discard(1);
} && std::uniform_random_bit_generator<T>;

template <class T>
concept StdDistribution = requires(T distribution, typename T::param_type parameters) {
  distribution.reset();
  distribution.param(parameters);
};

template <Twister T>
inline constexpr TwisterShape twister_shape = {T::word_size, T::state_size, T::shift_size,
                                               T::mask_bits, T::xor_mask};

/// Mersenne Twisters become integers, which any standard library can take. The others have only
/// their text form, so their state names the library and the type that wrote it.
template <class T>
Value std_state(const T& object) {
  if constexpr (Twister<T>) {
    return twister_state(twister_shape<T>, to_classic_text(object));
  } else {
    return text_state(typeid(T), to_classic_text(object));
  }
}

template <class T>
T with_std_state(T object, const Value& state) {
  if constexpr (Twister<T>) {
    TwisterRestart restart = twister_restart(twister_shape<T>, state);
    object.seed(restart.seed);
    object.discard(restart.discard);
  } else {
    std::istringstream in(text_of_state(typeid(T), state));
    in.imbue(std::locale::classic());
    if (!(in >> object)) throw IncompatibleError("the standard library refused the saved state");
  }
  return object;
}

template <class T>
class StdGenerator final : public Generator {
 public:
  explicit StdGenerator(T& object) : object_(&object) {}

  [[nodiscard]] Value state() const override { return std_state(*object_); }
  void check_state(const Value& state) const override { with_std_state(*object_, state); }
  void set_state(const Value& state) override { *object_ = with_std_state(*object_, state); }
  void reseed(std::uint64_t seed) override {
    if constexpr (StdEngine<T>) {
      SpreadSeed sequence{seed};
      object_->seed(sequence);
    } else {
      object_->reset();
    }
  }

 private:
  T* object_;
};

}  // namespace detail

template <class T>
  requires(detail::StdEngine<T> || detail::StdDistribution<T>) &&
          (!std::derived_from<T, Generator>) && (!std::derived_from<T, Stateful>)
struct Adapter<T> {
  static void declare(T& object, const Entry& entry) {
    entry.track(std::make_shared<detail::StdGenerator<T>>(object));
  }
};

}  // namespace relight
