#include <nanobind/stl/optional.h>

#include "python/bindings.hpp"
#include "relight/random.hpp"
#include "rng/process_generators.hpp"

namespace relight::python {
namespace {

class PythonGenerator final : public Generator {
 public:
  explicit PythonGenerator(nb::handle object) : object_(hold(object)) {}

  [[nodiscard]] Value state() const override {
    return with_python([&] { return to_value(object_->attr("state")()); });
  }
  void check_state(const Value& state) const override {
    try {
      with_python([&] { object_->attr("check_state")(state); });
    } catch (const CallbackError& error) {
      throw IncompatibleError(error.what());
    }
  }
  void set_state(const Value& state) override {
    with_python([&] { object_->attr("set_state")(state); });
  }
  void reseed(std::uint64_t seed) override {
    with_python([&] { object_->attr("reseed")(seed); });
  }

 private:
  Held object_;
};

void register_python_front_end(nb::handle declare_generators, nb::handle reseed_devices,
                               nb::handle conditions) {
  detail::register_front_end(
      {[held = hold(declare_generators)](const Entry& entry) {
         with_python([&] { (*held)(PythonEntry{entry}); });
       },
       [held = hold(reseed_devices)](std::uint64_t seed) { with_python([&] { (*held)(seed); }); },
       [held = hold(conditions)](const Entry& entry) {
         return with_python([&] { return to_value((*held)(PythonEntry{entry})).map(); });
       }});
}

nb::bytes twister_words(std::uint64_t seed) {
  std::array<std::uint32_t, std::mt19937::state_size> words{};
  detail::SpreadSeed{seed}.generate(words.begin(), words.end());
  return nb::bytes(words.data(), sizeof words);
}

struct OpenScope {
  std::unique_ptr<RandomScope> scope;
};

}  // namespace

std::shared_ptr<Generator> generator_from(nb::handle object) {
  return std::make_shared<PythonGenerator>(object);
}

void bind_generators(nb::module_& module) {
  module.def("register_generator", [](nb::handle key, nb::handle generator) {
    detail::register_generator(text_of(key), generator_from(generator));
  });
  module.def("register_front_end", &register_python_front_end);
  module.def("seed_all", &seed_all);
  module.def("sample_seed", &sample_seed);
  module.def("twister_words", &twister_words);
  nb::class_<OpenScope>(module, "RandomScope")
      .def(
          "__init__",
          [](OpenScope* self, const SharedState& shared, std::optional<std::uint64_t> seed) {
            new (self) OpenScope{std::make_unique<RandomScope>(*shared.open(), seed)};
          },
          nb::arg(), nb::arg().none())
      .def("close", [](OpenScope& self) { self.scope.reset(); });
}

}  // namespace relight::python
