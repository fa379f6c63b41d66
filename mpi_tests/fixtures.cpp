#include "fixtures.hpp"

#include <climits>
#include <iostream>
#include <numeric>

namespace relight::testing {
namespace {

/// Ranks other than 0 print only their failures.
class FailurePrinter : public ::testing::EmptyTestEventListener {
 public:
  explicit FailurePrinter(int rank) : rank_(rank) {}

  void OnTestStart(const ::testing::TestInfo& test) override {
    test_ = std::string(test.test_suite_name()) + "." + test.name();
  }

  void OnTestPartResult(const ::testing::TestPartResult& result) override {
    if (result.failed())
      std::cerr << "[ RANK " << rank_ << " ] " << test_ << ": " << result << '\n';
  }

 private:
  int rank_;
  std::string test_;
};

}  // namespace

MpiTest::MpiTest() {
  std::string name = rank == 0 ? make_scratch_directory() : "";
  name.resize(PATH_MAX);
  MPI_Bcast(name.data(), PATH_MAX, MPI_CHAR, 0, MPI_COMM_WORLD);
  directory = name.substr(0, name.find('\0'));
  path = directory / "state.h5";
}

MpiTest::~MpiTest() {
  const std::uint64_t failed_ranks = sum(HasFailure() ? 1 : 0);
  EXPECT_TRUE(HasFailure() || failed_ranks == 0) << "failed on " << failed_ranks << " other ranks";
  on_root([&] { std::filesystem::remove_all(directory); });
}

void MpiTest::on_ranks(int count, const std::function<void(const Communicator&)>& work) const {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank < count ? 0 : MPI_UNDEFINED, rank, &comm);
  if (comm != MPI_COMM_NULL) {
    EXPECT_NO_THROW(work(comm));
    MPI_Comm_free(&comm);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

void MpiTest::on_root(const std::function<void()>& work) const {
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) {
    EXPECT_NO_THROW(work());
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

std::vector<std::uint64_t> MpiTest::all_gather(std::uint64_t number) const {
  std::vector<std::uint64_t> numbers(static_cast<std::size_t>(size));
  MPI_Allgather(&number, 1, MPI_UINT64_T, numbers.data(), 1, MPI_UINT64_T, MPI_COMM_WORLD);
  return numbers;
}

std::uint64_t MpiTest::sum(std::uint64_t number) const {
  const std::vector<std::uint64_t> numbers = all_gather(number);
  return std::reduce(numbers.begin(), numbers.end());
}

}  // namespace relight::testing

int main(int argc, char** argv) {
  int level = 0;
  const bool funneled = std::getenv("RELIGHT_TEST_FUNNELED") != nullptr;
  MPI_Init_thread(&argc, &argv, funneled ? MPI_THREAD_FUNNELED : MPI_THREAD_MULTIPLE, &level);
  if (funneled != (level == MPI_THREAD_FUNNELED)) return 1;
  testing::InitGoogleMock(&argc, argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank != 0) {
    testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new relight::testing::FailurePrinter(rank));
  }
  int status = RUN_ALL_TESTS();
  if (testing::UnitTest::GetInstance()->test_to_run_count() == 0) status = 1;
  MPI_Allreduce(MPI_IN_PLACE, &status, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  MPI_Finalize();
  return status;
}
