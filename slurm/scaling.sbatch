#!/usr/bin/env bash
# One point of scaling-sweep, which sets the number of nodes. The arguments are relight-bench's.
# Set the ranks per node to your training job's. Jobs of this name run one at a time, so that they
# do not compete for the file system.
#SBATCH --job-name=relight-scaling
#SBATCH --dependency=singleton
#SBATCH --ntasks-per-node=4
#SBATCH --exclusive
#SBATCH --time=01:00:00
set -eu

exec srun --mpi=pmix --kill-on-bad-exit relight-bench "$@"
