#!/usr/bin/env bash
# As srun.sbatch, for a Python program with a process for each GPU. It gets `--dir RUN` too.
#
#   sbatch torchrun.sbatch runs/gpt train.py --data corpus.txt --steps 100000 --device cuda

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
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_ADDR=${MASTER_ADDR:-$first_node} MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))

# Slurm signals torchrun along with its workers, and it would die of that before they have saved.
# shellcheck disable=SC2016  # for each node's shell to expand
on_each_node='trap "" USR1 USR2
exec torchrun --nnodes="$SLURM_NNODES" --node-rank="$SLURM_NODEID" \
  --nproc-per-node="${PROCESSES_PER_NODE:-gpu}" \
  --master-addr="$MASTER_ADDR" --master-port="$MASTER_PORT" "$@"'
exec relight-requeue --dir "$run" -- \
  srun --mpi=none --ntasks-per-node=1 bash -c "$on_each_node" torchrun "$@" --dir "$run"
