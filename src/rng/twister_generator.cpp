#include "relight/random.hpp"

namespace relight::detail {

double TwisterGenerator::random() {
  const std::uint64_t high = engine_() >> 5;
  const std::uint64_t low = engine_() >> 6;
  return static_cast<double>((high << 26) | low) * 0x1p-53;
}

double TwisterGenerator::uniform(double low, double high) {
  return low + ((high - low) * random());
}

Value TwisterGenerator::state() const {
  Value state = std_state(engine_);
  state.map()["spare_gaussian"] = Value::of(spare_gaussian_);
  return state;
}

void TwisterGenerator::check_state(const Value& state) const {
  TwisterGenerator().set_state(state);
}

void TwisterGenerator::set_state(const Value& state) {
  const auto spare = state.at("spare_gaussian").as<std::optional<double>>();
  engine_ = with_std_state(engine_, state);
  spare_gaussian_ = spare;
}

void TwisterGenerator::reseed(std::uint64_t seed) {
  StdGenerator(engine_).reseed(seed);
  spare_gaussian_.reset();
}

}  // namespace relight::detail
