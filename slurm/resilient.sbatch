#!/usr/bin/env bash
# Copies every step to the nodes' memory. When a node dies or the program hangs, it goes on from
# there without leaving the allocation: on the spare node, and after that on fewer nodes. Your
# program must set `local` and resume leniently, as relight-train does with these flags.
# HANG_TIMEOUT must be longer than the program's start, and than a step with a validation and a save.
#
#   sbatch resilient.sbatch runs/gpt --data corpus.txt --steps 100000 --streams 12

#SBATCH --job-name=relight
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --no-kill
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu
run=${1:?the first argument is the run directory}
shift

exec relight-requeue --dir "$run" --spares "${SPARES:-1}" --hang-timeout "${HANG_TIMEOUT:-300}" -- \
  srun --mpi=pmix relight-train --dir "$run" --local-every 1 --save-every auto --async --lenient "$@"
