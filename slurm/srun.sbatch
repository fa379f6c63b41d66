#!/usr/bin/env bash
# Trains until done, through time limits, preemptions and failures. Put your program in the place
# of relight-train, and keep the `exec`: Slurm warns only the batch script's own process.
#
#   sbatch srun.sbatch runs/gpt --data corpus.txt --steps 100000

#SBATCH --job-name=relight
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu
run=${1:?the first argument is the run directory}
shift

exec relight-requeue --dir "$run" -- srun --mpi=pmix relight-train --dir "$run" "$@"
