// LibTorch's device path: on a GPU if there is one, and else on the test device.
#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/equal.h>
#include <ATen/ops/full.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/zeros.h>

#include <numeric>

#include "fixtures.hpp"
#include "relight/torch/adapters.hpp"
#include "state/digest.hpp"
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
  OnDevice() {
    test_device::set_room(test_device::Room::much);
    state.track("w", weights, {.steady = true});
  }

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

TEST_F(OnDevice, AnOverlappedSaveNeedsNoFenceAndNoWaitOfTheHost) {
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

TEST_F(OnDevice, ADigestIsTheSameAnywhereAndShowsAnyChange) {
  if (size > 1) GTEST_SKIP() << "one rank shows it";
  const auto digest_of = [](const at::Tensor& tensor) {
    const TensorView memory = view(tensor);
    return detail::digests_of(std::array{&memory}).at(0);
  };
  at::Generator generator = sample_generator(1, 0, 0);
  for (const auto& [rows, type] :
       {std::pair(3001, at::kFloat), {5, at::kBFloat16}, {1, at::kByte}}) {
    const at::Tensor whole = at::rand({rows, 2001}, generator).mul(100).to(type);
    const std::uint64_t expected = digest_of(whole);
    EXPECT_EQ(digest_of(whole.to(device)), expected);
    EXPECT_EQ(digest_of(whole.t().contiguous().to(device).t()), expected);
    const at::Tensor unaligned =
        at::zeros({whole.numel() + 1}, whole.options().device(device)).narrow(0, 1, whole.numel());
    EXPECT_EQ(digest_of(unaligned.copy_(whole.flatten())), expected);

    std::vector<at::Tensor> changed = {whole.flip(1), whole.clone(), whole.clone()};
    changed[1][-1][-1].add_(1);
    changed[2][0].narrow(0, 0, 4).neg_();
    for (const at::Tensor& other : changed) EXPECT_NE(digest_of(other.to(device)), expected);
  }
}

/// Each way to save, with the room that it finds.
class Replicas : public OnDevice, public ::testing::WithParamInterface<std::string> {
 protected:
  SaveReport save_state() {
    test_device::set_room(GetParam() == "no_room" && is_last ? test_device::Room::little
                                                             : test_device::Room::much);
    if (GetParam() == "blocking") return save(world, path, state);
    const Background background{.overlapped = GetParam() != "background"};
    const PendingSave pending = save_async(world, path, state, {}, background);
    weights.fill_(9).cpu();
    return pending.wait().value_or(SaveReport());
  }
};
INSTANTIATE_TEST_SUITE_P(, Replicas,
                         ::testing::Values("blocking", "background", "overlapped", "no_room"),
                         [](const auto& way) { return way.param; });

TEST_P(Replicas, AreComparedAtEverySaveAndDownloadedOnce) {
  if (size == 1) GTEST_SKIP() << "needs two copies";
  for (const char* name : {"a", "b", "c", "d", "e"})
    state.track(name, at::zeros({1 << 20}, device));
  for (int round = 0; round < 3; ++round) {
    test_device::take_downloaded_bytes();
    weights.fill_(round);
    EXPECT_THAT(save_state().differing, IsEmpty());
    // But for the test's own look at the weights.
    const std::size_t own_look = GetParam() == "blocking" ? 0 : weights.nbytes();
    const std::uint64_t downloaded =
        has_gpu() ? 0 : test_device::take_downloaded_bytes() - own_look;
    const std::vector<std::uint64_t> all = all_gather(downloaded);
    EXPECT_LT(std::reduce(all.begin(), all.end()), 6.01 * weights.nbytes());
    EXPECT_LT(downloaded, 4.01 * weights.nbytes());
    EXPECT_EQ(saved_weight(), round);
  }
  for (int round = 0; round < 2; ++round) {
    weights.fill_(1);
    weights.narrow(0, 777, 1).fill_(1 + (is_last ? round + 1 : 0));
    const at::Tensor expected = weights.cpu();
    EXPECT_EQ(save_state().differing, Names{"w"});
    weights.fill_(0);
    load(world, path, state);
    EXPECT_TRUE(holds(weights, expected));
  }
}

TEST_F(OnTestDevice, TheStreamWaitsForTheDownloadOnlyWhereThereIsNoRoom) {
  using test_device::Room;
  const SaveOptions options{.compare_replicas = false};
  save_async(world, path, state, options).wait();
  float number = 0;
  for (const Room room : {Room::gone, Room::much, Room::little}) {
    weights.fill_(++number).cpu();
    test_device::set_room(room);
    test_device::stall(true);
    test_device::used().clear();
    test_device::take_downloaded_bytes();
    const PendingSave pending = save_async(world, path, state, options, {.overlapped = true});
    weights.fill_(9).narrow(0, 0, 1).cpu();
    EXPECT_EQ(test_device::take_downloaded_bytes() > 4, rank == 0 && room != Room::much);
    test_device::stall(false);
    pending.wait();
    EXPECT_EQ(test_device::used(), std::set{1});
    EXPECT_EQ(saved_weight(), number);
  }
}

TEST_F(OnTestDevice, AFullDeviceCostsNoSave) {
  weights.fill_(rank);
  test_device::set_room(is_last ? test_device::Room::gone : test_device::Room::much);
  EXPECT_EQ(save(world, path, state).differing.size(), size > 1 ? 1 : 0);
  weights.fill_(3);
  EXPECT_THAT(save(world, path, state).differing, IsEmpty());
  test_device::set_room(test_device::Room::much);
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
