// LibTorch's device path: on a GPU if there is one, and else on the test device.
#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/equal.h>
#include <ATen/ops/full.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/zeros.h>

#include "fixtures.hpp"
#include "relight/torch/adapters.hpp"
#include "test_device.hpp"

namespace relight::testing {
namespace {

bool has_gpu() { return at::hasCUDA(); }

at::Device accelerator(int number) {
  EXPECT_TRUE(has_gpu() || std::getenv("RELIGHT_TEST_NEEDS_GPU") == nullptr) << "there is no GPU";
  [[maybe_unused]] static const bool is_installed = !has_gpu() && (test_device::install(), true);
  const auto count = has_gpu() ? static_cast<int>(at::detail::getCUDAHooks().deviceCount()) : 3;
  return {has_gpu() ? at::kCUDA : at::kPrivateUse1, static_cast<c10::DeviceIndex>(number % count)};
}

bool holds(const at::Tensor& tensor, const at::Tensor& expected) {
  return at::equal(tensor.cpu(), expected);
}

class OnDevice : public MpiTest {
 protected:
  OnDevice() { state.track("w", weights, {.steady = true}); }

  static float first_draw(at::Device from) {
    return at::empty({1}, from).uniform_().cpu().item<float>();
  }

  /// What the file has as `w`, all of whose elements must be equal.
  [[nodiscard]] float saved_weight() const {
    const at::Tensor loaded = at::zeros(weights.sizes());
    load(world, path, State().track("w", loaded), {.only = {"w"}});
    EXPECT_EQ(loaded.min().item<float>(), loaded.max().item<float>());
    return loaded.max().item<float>();
  }

  /// Gives a GPU enough to do that the host gets far ahead of it.
  void keep_busy() const {
    for (int i = 0; has_gpu() && i < 50; ++i)
      at::rand({4096, 4096}, device).matmul(at::rand({4096, 4096}, device));
  }

  at::Device device = accelerator(1);
  at::Tensor weights = at::zeros({1 << 20}, device);
  Warnings warnings;
  State state;
};

class OnTestDevice : public OnDevice {
 protected:
  void SetUp() override {
    if (has_gpu()) GTEST_SKIP() << "needs the test device, which gives way to the GPU";
  }
};

class DeviceModes : public EveryMode {};
RELIGHT_IN_EVERY_MODE(DeviceModes);

TEST_P(DeviceModes, TensorsCrossBetweenDevicesAndTheHostInAnySharding) {
  const Warnings quiet;
  at::Generator generator = sample_generator(1, 0, 0);
  const at::Tensor whole = at::rand({1500, 1200}, generator);
  const at::Tensor small = at::randint(100, {7, 3}, generator, at::kLong).to(at::kBFloat16);
  const Share rows(1500, world);
  const Share columns(1200, world);
  const TrackOptions by_rows{.placement = Placement::sharded({1500, 1200}, {rows.begin, 0})};
  const TrackOptions by_columns{.placement = Placement::sharded({1500, 1200}, {0, columns.begin})};
  const auto tracking = [&](const at::Tensor& a, const at::Tensor& b, const at::Tensor& c,
                            const at::Tensor& d, bool swapped) {
    const auto row_part = [&](const at::Tensor& tensor) {
      return tensor.narrow(0, rows.begin, rows.count);
    };
    const auto column_part = [&](const at::Tensor& tensor) {
      return tensor.narrow(1, columns.begin, columns.count);
    };
    State state;
    state.track(swapped ? "b" : "a", row_part(a), by_rows)
        .track(swapped ? "a" : "b", column_part(b), by_columns);
    return state.track("replica", c).track("own", d, {.placement = Placement::per_rank()});
  };
  const at::Device device = accelerator(rank);
  const at::Tensor transposed = whole.t().contiguous().to(device).t();
  for (const bool background : {false, true}) {
    const State saved =
        tracking(whole.to(device), whole.to(device), transposed, small.to(device), false);
    if (background && io != Io::collective) {
      save_async(world, path, saved, {.io = io}, {.memory_bytes = 9 << 20}).wait();
    } else {
      save(world, path, saved, {.io = io});
    }
    for (const at::Device target : {at::Device(at::kCPU), accelerator(rank + 1)}) {
      const at::Tensor a = at::zeros({1500, 1200}, target);
      const at::Tensor b = at::zeros({1500, 1200}, target);
      const at::Tensor c = at::zeros({1200, 1500}, target).t();
      const at::Tensor d = at::zeros({7, 3}, small.options().device(target));
      State loaded = tracking(a, b, c, d, true);
      load(world, path, loaded, {.io = io});
      EXPECT_TRUE(
          holds(a.narrow(0, rows.begin, rows.count), whole.narrow(0, rows.begin, rows.count)));
      EXPECT_TRUE(holds(b.narrow(1, columns.begin, columns.count),
                        whole.narrow(1, columns.begin, columns.count)));
      EXPECT_TRUE(holds(c, whole) && holds(d, small));
    }
  }
}

TEST_F(OnDevice, SavesAndLoadsWaitForTheUsersStream) {
  keep_busy();
  weights.fill_(1);
  save(world, path, state);
  EXPECT_EQ(saved_weight(), 1);

  keep_busy();
  weights.fill_(2);
  const PendingSave pending = save_async(world, path, state);
  weights.fill_(3).cpu();
  pending.wait();
  EXPECT_EQ(saved_weight(), 2);

  keep_busy();
  weights.fill_(4);
  load(world, path, state);
  EXPECT_TRUE(holds(weights, at::full({1 << 20}, 2.0F)));
}

TEST_F(OnDevice, TheFenceMakesTheStreamWaitAndNotTheHost) {
  const at::Tensor buffer = at::zeros({5}, device);
  state.track("buffer", buffer);
  save_async(world, path, state).wait();
  keep_busy();
  weights.fill_(1);
  buffer.fill_(1);
  // A host that waited for the device would now wait for ever.
  test_device::stall(true);
  const PendingSave pending = save_async(world, path, state, {}, {.overlapped = true});
  buffer.fill_(2).cpu();
  pending.fence();
  weights.fill_(2).cpu();
  test_device::stall(false);
  pending.wait();
  EXPECT_EQ(saved_weight(), 1);
  load(world, path, state);
  EXPECT_TRUE(holds(buffer, at::full({5}, 1.0F)));
}

TEST_F(OnDevice, TheGeneratorFollowsTheRankToAnotherDevice) {
  seed_all(world, 7);
  first_draw(device);
  save(world, path, state);
  const float next = first_draw(device);
  const std::vector<std::uint64_t> draws = all_gather(std::bit_cast<std::uint32_t>(next));
  EXPECT_EQ(std::set(draws.begin(), draws.end()).size(), size);

  const at::Device other = accelerator(2);
  const LoadReport report =
      load(world, path, State().track("w", at::zeros(weights.sizes(), other)));
  EXPECT_THAT(report.generators, Contains("relight/torch_device.0"));
  EXPECT_TRUE(report.exact());
  {
    const RandomScope scope(State().track("w", at::zeros({1}, other)), 5);
    EXPECT_NE(first_draw(other), next);
  }
  EXPECT_EQ(first_draw(other), next);
}

TEST_F(OnDevice, NewRanksGetTheirOwnRepeatableStreams) {
  seed_all(world, 7);
  on_ranks(1, [&](const Communicator& one) { save(one, path, state); });
  const auto draw_after_load = [&] {
    load(world, path, state, {.world = Match::lenient});
    return all_gather(std::bit_cast<std::uint32_t>(first_draw(device)));
  };
  const std::vector<std::uint64_t> draws = draw_after_load();
  EXPECT_EQ(std::set(draws.begin(), draws.end()).size(), size);
  EXPECT_EQ(draw_after_load(), draws);
}

TEST_F(OnDevice, ReplicasAreComparedAtFirstAndThenInTurn) {
  if (size == 1) GTEST_SKIP() << "needs two copies";
  save(world, path, state);
  if (is_last) weights.fill_(5);
  int saves = 0;
  for (; saves < 9 && save(world, path, state).differing.empty(); ++saves)
    EXPECT_EQ(saved_weight(), 0);
  EXPECT_THAT(saves, AllOf(::testing::Gt(0), ::testing::Lt(8)));
  EXPECT_EQ(save(world, path, state).differing, Names{"w"});
  EXPECT_EQ(save(world, path, State().track("w", weights)).differing, Names{"w"});
}

TEST_F(OnTestDevice, TheReportSaysWhichGeneratorsWereLeftOut) {
  save(world, path, state);
  test_device::used().clear();
  State on_host = State().track("w", at::zeros(weights.sizes()));
  const LoadReport to_host = load(world, path, on_host);
  EXPECT_EQ(to_host.unused, Names{"relight/torch_device.0"});
  EXPECT_THAT(to_host.inexact_because, Contains(HasSubstr("gpu was \"test\"")));
  save(world, path, on_host);
  EXPECT_EQ(load(world, path, state).missing, Names{"relight/torch_device.0"});
}

TEST_F(OnTestDevice, AllGeneratorsAreTrackedByOptionWithoutUsingTheirDevices) {
  track_all_device_generators();
  test_device::used().clear();
  seed_all(world, 1);
  at::Generator(at::globalContext().defaultGenerator(accelerator(2))).set_current_seed(22);
  save(world, path, state);
  EXPECT_EQ(test_device::used(), std::set{1});
  // The device after the rank's own.
  load(world, path, State().track("w", at::zeros(weights.sizes(), accelerator(2))));
  EXPECT_EQ(at::globalContext().defaultGenerator(accelerator(0)).current_seed(), 22);
  track_all_device_generators(false);
}

TEST_F(OnTestDevice, CaptureIsRefusedAndAFailingDeviceLosesNothing) {
  save(world, path, state);
  weights.fill_(1);
  test_device::set_capturing(is_last);
  EXPECT_THAT(agreed_error<UsageError>([&] { save(world, path, state); }),
              HasSubstr("graph is being captured"));
  test_device::set_capturing(false);
  test_device::set_broken(true);
  EXPECT_THAT(agreed_error<IoError>([&] { save(world, path, state); }),
              HasSubstr("fallen off the bus"));
  agreed_error<IoError>([&] { save_async(world, path, state).wait(); });
  agreed_error<IoError>([&] { load(world, path, state); });
  test_device::set_broken(false);
  EXPECT_EQ(saved_weight(), 0);
}

TEST_F(OnTestDevice, AStridedViewIsPackedInBoundedMemory) {
  if (size > 1) GTEST_SKIP() << "one rank shows it";
  state.track("transposed", at::zeros({5000, 5000}, device).t());
  const std::size_t before = (test_device::take_peak_bytes(), test_device::take_peak_bytes());
  save_async(world, path, state).wait();
  load(world, path, state);
  EXPECT_THAT(test_device::take_peak_bytes() - before,
              AllOf(::testing::Gt(0), ::testing::Le(32 << 20)));
}

}  // namespace
}  // namespace relight::testing
