#!/usr/bin/env bash
# One run for each seed. Every task has a directory of its own, and is requeued by itself.
#
#   sbatch array.sbatch runs/seeds --data corpus.txt --steps 100000

#SBATCH --job-name=relight
#SBATCH --array=1-4
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=2
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu
run=${1:?the first argument is the directory for the runs}/seed-$SLURM_ARRAY_TASK_ID
shift

exec relight-requeue --dir "$run" -- \
  srun --mpi=pmix relight-train --dir "$run" --seed "$SLURM_ARRAY_TASK_ID" "$@"
