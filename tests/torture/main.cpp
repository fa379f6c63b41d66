// The ranks' side of the fault campaigns. torture.py launches it: `torture-job COMMAND JSON`.
#include "subject.hpp"

int main(int argc, char** argv) try {
  using namespace relight::testing;
  const std::map<std::string, void (*)(const relight::Communicator&, const relight::Value&)>
      commands = {{"run_until_killed", run_until_killed}, {"record_calls", record_calls},
                  {"resume_each", resume_each},           {"fail_each_call", fail_each_call},
                  {"fill_the_disk", fill_the_disk},       {"damage_at_random", damage_at_random}};
  const relight::MpiSession mpi(argc, argv);
  commands.at(argc == 3 ? argv[1] : "")(MPI_COMM_WORLD, relight::detail::from_json(argv[2]));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "FINDING: " << error.what() << '\n';
  return 1;
}
