#!/usr/bin/env bash
# A TPU VM or pod, from your own machine: launch/tpu.sh TPU_NAME ZONE CONFIG DATA WORKDIR [flags]
# Each worker needs this clone in ~/facealign-jax, `pip install . "jax[tpu]"`, and DATA and WORKDIR on a
# file system that all of them mount. After a pre-emption, run the same command again.
set -euo pipefail
first_worker=$(gcloud compute tpus tpu-vm describe "$1" --zone "$2" --format 'value(networkEndpoints[0].ipAddress)')
flags=$(printf ' %q' --coordinator "$first_worker:8476" --config "$3" --data "$4" --workdir "$5" "${@:6}")
exec gcloud compute tpus tpu-vm ssh "$1" --zone "$2" --worker all \
  --command "python facealign-jax/launch/train.py --platform tpu --cluster --cache .cache/facealign-crops$flags"
