#!/usr/bin/env bash
# A Slurm job with one process a GPU, from the clone: sbatch launch/slurm.sh CONFIG DATA WORKDIR [flags]
# COORDINATOR_HOST picks another of the first node's addresses, such as that of a faster network.
# WORKDIR must be on a shared file system. A requeued job resumes from its last stage.
#SBATCH --job-name=facealign
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --requeue
set -euo pipefail
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
# On the node itself its name may resolve to loopback, which the other nodes can't reach. This script runs there.
address=$({ getent ahostsv4 "$first_node" | cut -d ' ' -f 1 || true; hostname -I | tr ' ' '\n' || true; } |
  awk '/^[0-9.]+$/ && !/^127\./ && !found { print; found = 1 }')
srun --kill-on-bad-exit python launch/train.py --platform gpu \
  --cluster --coordinator "${COORDINATOR_HOST:-${address:?has no routable address; set COORDINATOR_HOST}}:$((20000 + SLURM_JOB_ID % 10000))" \
  --config "$1" --data "$2" --workdir "$3" "${@:4}"
