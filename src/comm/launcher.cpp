#include "comm/launcher.hpp"

#include "base/host.hpp"
#include "base/text.hpp"
#include "relight/error.hpp"

namespace relight::detail {

void refuse_worlds_of_one(std::string_view mpi_library) {
  if (environment_variable("RELIGHT_TASK_FARM") == "1") return;
  const auto refuse = [](const char* count, std::string_view launcher, std::string_view advice) {
    const std::int64_t tasks = parse_integer(environment_variable(count)).value_or(1);
    if (tasks <= 1) return;
    throw UsageError(cat(launcher, " started ", tasks, " tasks, but each is an MPI world of one. ",
                         advice,
                         " If the tasks are meant to be separate jobs, set RELIGHT_TASK_FARM=1."));
  };
  // Open MPI 4 starts a PMIx server of its own for a process that has none.
  if (environment_variable("PMIX_RANK").empty() ||
      environment_variable("OMPI_MCA_ess") == "singleton")
    refuse("SLURM_STEP_NUM_TASKS", "srun", "Launch with `srun --mpi=pmix` or mpirun.");
  for (const char* count : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"})
    refuse(count, "mpirun", cat("Use the one of ", mpi_library, '.'));
  if (!environment_variable("TORCHELASTIC_RUN_ID").empty())
    refuse("WORLD_SIZE", "torchrun", "Only Python programs can do without MPI's launcher.");
}

}  // namespace relight::detail
