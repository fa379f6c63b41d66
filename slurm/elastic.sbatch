#!/usr/bin/env bash
# At each start, takes as many of four nodes as are free. Your program must resume with
# `.world = relight::Match::lenient`, as relight-train does with --lenient.
# It runs one rank a node. For more, add --exclusive and give --ntasks-per-node to srun: given to
# sbatch, it fixes the number of tasks, and with it the number of nodes.
#
#   sbatch elastic.sbatch runs/gpt --data corpus.txt --steps 100000

#SBATCH --job-name=relight
#SBATCH --nodes=1-4
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu
run=${1:?the first argument is the run directory}
shift

exec relight-requeue --dir "$run" -- srun --mpi=pmix relight-train --dir "$run" --lenient "$@"
