#pragma once

#include "support/helpers.hpp"

// Tests here use EXPECT, never ASSERT: a rank that left early would hang the others.
namespace relight::testing {

/// Has a directory that all ranks share.
class MpiTest : public ::testing::Test {
 protected:
  MpiTest();
  ~MpiTest() override;

  /// Runs `work` as a job of the first `count` ranks, while the others wait.
  void on_ranks(int count, const std::function<void(const Communicator&)>& work) const;
  /// Runs `work` on rank 0, between barriers.
  void on_root(const std::function<void()>& work) const;

  /// Every rank's number, in order of rank.
  [[nodiscard]] std::vector<std::uint64_t> all_gather(std::uint64_t number) const;
  [[nodiscard]] std::uint64_t sum(std::uint64_t number) const;

  /// Like `message_of`, and checks that the message is the same on all ranks.
  template <class Expected>
  std::string agreed_error(const std::function<void()>& action) const {
    const std::string message = message_of<Expected>(action);
    const std::uint64_t hash = std::hash<std::string>()(message);
    EXPECT_THAT(all_gather(hash), ::testing::Each(hash)) << message;
    return message;
  }

  Communicator world{MPI_COMM_WORLD};
  int rank = world.rank();
  int size = world.size();
  bool is_last = rank == size - 1;
  std::filesystem::path directory;
  std::filesystem::path path;
};

/// Runs in each way of moving data.
class EveryMode : public MpiTest, public ::testing::WithParamInterface<Io> {
 protected:
  Io io = GetParam();
};

#define RELIGHT_IN_EVERY_MODE(suite)                                                           \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::Values(Io::direct, Io::gather, Io::collective), \
                           [](const auto& mode) { return std::string(name_of(mode.param)); })

/// The part of `total` that falls to a rank.
struct Share {
  Share(std::int64_t total, const Communicator& comm)
      : begin(total * comm.rank() / comm.size()),
        count((total * (comm.rank() + 1) / comm.size()) - begin) {}

  std::int64_t begin;
  std::int64_t count;
};

}  // namespace relight::testing
