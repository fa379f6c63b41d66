#include "cuda/calls.hpp"
#include "cuda/kernels.hpp"
#include "relight/cuda.hpp"
#include "state/tensor_bytes.hpp"

namespace relight::cuda {
namespace {

using detail::cat;

void check_curand(curandStatus_t status, std::string_view call) {
  if (status != CURAND_STATUS_SUCCESS)
    throw IoError(cat(call, " failed with cuRAND status ", int{status}));
}

}  // namespace

Philox::Philox(std::uint64_t seed, Output output, cudaStream_t stream) : seed_(seed) {
  curandGenerator_t generator = nullptr;
  const auto create = output == Output::host ? curandCreateGeneratorHost : curandCreateGenerator;
  check_curand(create(&generator, CURAND_RNG_PSEUDO_PHILOX4_32_10), "curandCreateGenerator");
  generator_ = {generator, [](curandGenerator_t done) {
                  if (curandDestroyGenerator(done) != CURAND_STATUS_SUCCESS)
                    detail::log_warning("curandDestroyGenerator failed");
                }};
  if (output == Output::device) check_curand(curandSetStream(generator, stream), "curandSetStream");
}

void Philox::generate(std::size_t count, const std::function<curandStatus_t()>& call) {
  // Each time, so that the numbers depend on nothing that cuRAND keeps to itself.
  check_curand(curandSetPseudoRandomGeneratorSeed(generator_.get(), seed_),
               "curandSetPseudoRandomGeneratorSeed");
  check_curand(curandSetGeneratorOffset(generator_.get(), offset_), "curandSetGeneratorOffset");
  check_curand(call(), "curandGenerate");
  offset_ += count;
}

void Philox::bits(std::uint32_t* out, std::size_t count) {
  generate(count, [&] { return curandGenerate(generator_.get(), out, count); });
}

void Philox::uniform(float* out, std::size_t count) {
  generate(count, [&] { return curandGenerateUniform(generator_.get(), out, count); });
}

void Philox::normal(float* out, std::size_t count, float mean, float deviation) {
  if (count % 2 != 0)
    throw UsageError("cuRAND makes normal numbers in pairs, so the count must be even");
  offset_ += offset_ % 2;
  generate(count,
           [&] { return curandGenerateNormal(generator_.get(), out, count, mean, deviation); });
}

Value Philox::state() const { return Value::Map{{"seed", seed_}, {"offset", offset_}}; }

void Philox::check_state(const Value& state) const {
  for (const char* key : {"seed", "offset"}) static_cast<void>(state.at(key).as<std::uint64_t>());
}

void Philox::set_state(const Value& state) {
  check_state(state);
  seed_ = state.at("seed").as<std::uint64_t>();
  offset_ = state.at("offset").as<std::uint64_t>();
}

void Philox::reseed(std::uint64_t seed) {
  seed_ = seed;
  offset_ = 0;
}

template <class State>
DeviceStates::DeviceStates(const char* kind, State* states, std::size_t count, cudaStream_t stream)
    : kind_(kind),
      bytes_(view(states, DType::uint8, {static_cast<std::int64_t>(count * size_of_state<State>())},
                  {}, stream)),
      initialize_([=](std::uint64_t seed) {
        const OnDevice current(ordinal_of(states));
        check(queue_seeding(states, count, seed, stream), "curand_init");
      }) {
  if (count == 0) throw UsageError("the array of states is empty");
}

DeviceStates::DeviceStates(curandStatePhilox4_32_10* states, std::size_t count, cudaStream_t stream)
    : DeviceStates("Philox4_32_10", states, count, stream) {}
DeviceStates::DeviceStates(curandStateXORWOW* states, std::size_t count, cudaStream_t stream)
    : DeviceStates("XORWOW", states, count, stream) {}
DeviceStates::DeviceStates(curandStateMRG32k3a* states, std::size_t count, cudaStream_t stream)
    : DeviceStates("MRG32k3a", states, count, stream) {}

Value DeviceStates::state() const {
  const detail::TensorBytes memory(bytes_);
  Value::Bytes bytes(memory.size());
  bytes_.device->follow_users_stream();
  memory.copy_out({0, bytes.size()}, reinterpret_cast<char*>(bytes.data()));
  return Value::Map{{"kind", kind_}, {"states", std::move(bytes)}};
}

void DeviceStates::check_state(const Value& state) const {
  const std::size_t stored_bytes = state.at("states").bytes().size();
  if (state.at("kind").string() == kind_ && std::cmp_equal(stored_bytes, bytes_.shape[0])) return;
  throw IncompatibleError(cat("the file has ", stored_bytes, " bytes of ",
                              detail::quote(state.at("kind").string()),
                              " states, and the array has ", bytes_.shape[0], " of ", kind_));
}

void DeviceStates::set_state(const Value& state) {
  check_state(state);
  const Value::Bytes& bytes = state.at("states").bytes();
  bytes_.device->follow_users_stream();
  detail::TensorBytes(bytes_).copy_in({0, bytes.size()},
                                      reinterpret_cast<const char*>(bytes.data()));
}

}  // namespace relight::cuda
