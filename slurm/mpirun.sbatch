#!/usr/bin/env bash
# For a Slurm without PMIx. mpirun takes the nodes and the number of ranks from the allocation.
# Put your program in the place of relight-train, and keep the `exec` and the `B:`: without them
# the warning does not reach mpirun.
#
#   sbatch mpirun.sbatch runs/gpt --data corpus.txt --steps 100000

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

exec relight-requeue --dir "$run" -- mpirun relight-train --dir "$run" "$@"
