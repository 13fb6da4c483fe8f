#!/usr/bin/env bash
# A Slurm job with one process a GPU, from the clone: sbatch launch/slurm.sh CONFIG DATA WORKDIR [flags]
# WORKDIR must be on a shared file system. A requeued job resumes from its last stage.
#SBATCH --job-name=facealign
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --requeue
set -euo pipefail
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
srun --kill-on-bad-exit python launch/train.py --platform gpu \
  --cluster --coordinator "$first_node:$((20000 + SLURM_JOB_ID % 10000))" \
  --config "$1" --data "$2" --workdir "$3" "${@:4}"
