#include "state/strided.hpp"

#include <numeric>

#include "support/helpers.hpp"

namespace relight::detail {
namespace {

/// A tensor whose dimensions lie in memory in a random order, with gaps now and then.
TensorView random_view(std::mt19937& dice) {
  constexpr std::array dtypes = {DType::uint8, DType::bfloat16, DType::float32, DType::int64,
                                 DType::complex128};
  TensorView tensor{nullptr, dtypes.at(dice() % dtypes.size()), Shape(2 + (dice() % 3))};
  const std::size_t most = tensor.shape.size() == 2 ? 200 : 12;
  for (std::int64_t& extent : tensor.shape) extent = static_cast<std::int64_t>(1 + (dice() % most));
  tensor.shape[dice() % tensor.shape.size()] += static_cast<std::int64_t>(dice() % 100);
  std::vector<std::size_t> order(tensor.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, dice);
  tensor.strides.resize(order.size());
  std::int64_t stride = 1;
  for (const std::size_t d : order) {
    tensor.strides[d] = stride;
    stride = (stride * tensor.shape[d]) + (dice() % 4 == 0 ? 3 : 0);
  }
  return tensor;
}

std::size_t offset_of_byte(const TensorView& tensor, std::uint64_t position) {
  const std::size_t width = element_bytes(tensor.dtype);
  auto element = static_cast<std::int64_t>(position / width);
  std::int64_t offset = 0;
  for (std::size_t d = tensor.shape.size(); d-- > 0; element /= tensor.shape[d])
    offset += element % tensor.shape[d] * tensor.strides[d];
  return (static_cast<std::size_t>(offset) * width) + (position % width);
}

TEST(Strided, CopiesExactlyTheBytesOfAnyRangeInAnyLayout) {
  std::mt19937 dice(1);
  for (int round = 0; round < 300; ++round) {
    const TensorView tensor = random_view(dice);
    const Strided layout = Strided::in_memory(tensor);
    const std::uint64_t unit = round % 10 == 0 ? 1 : element_bytes(tensor.dtype);
    const auto cut = [&] { return dice() % ((layout.size() / 2) + 1) / unit * unit; };
    const Range positions =
        round % 7 == 0 ? Range{0, layout.size()} : Range{cut(), layout.size() - cut()};
    std::string memory(offset_of_byte(tensor, layout.size() - 1) + 1, '\0');
    std::ranges::generate(memory, [&] { return static_cast<char>(dice() | 1); });

    std::string expected_packed;
    std::string expected_memory(memory.size(), '\0');
    for (std::uint64_t position = positions.begin; position < positions.end; ++position) {
      const std::size_t offset = offset_of_byte(tensor, position);
      expected_packed += expected_memory[offset] = memory[offset];
    }
    std::string packed(positions.size(), '\0');
    layout.gather(positions, memory.data(), packed.data());
    ASSERT_TRUE(packed == expected_packed) << round;
    std::string filled(memory.size(), '\0');
    layout.scatter(positions, packed.data(), filled.data());
    ASSERT_TRUE(filled == expected_memory) << round;
  }
}

}  // namespace
}  // namespace relight::detail
