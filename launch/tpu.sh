#!/usr/bin/env bash
# A TPU VM or pod, from your own machine: launch/tpu.sh TPU_NAME ZONE CONFIG DATA WORKDIR [flags]
# Each worker needs this clone in ~/facealign-jax, and DATA and WORKDIR on a file system that all of them
# mount. After a pre-emption, run the same command again.
set -euo pipefail
first_worker=$(gcloud compute tpus tpu-vm describe "$1" --zone "$2" --format 'value(networkEndpoints[0].ipAddress)')
flags=$(printf ' %q' --coordinator "$first_worker:8476" --config "$3" --data "$4" --workdir "$5" "${@:6}")
# The usual image has Python 3.10, which is too old, so each worker first gets a newer one from uv.
venv=facealign-jax/.venv-tpu
set_up="python3 -m pip install --user uv && python3 -m uv venv --allow-existing --python 3.12 $venv"
set_up+=" && python3 -m uv pip install --python $venv --editable './facealign-jax[tpu]' && touch $venv/installed"
launch="$venv/bin/python facealign-jax/launch/train.py --platform tpu --cluster --cache .cache/facealign-crops"
exec gcloud compute tpus tpu-vm ssh "$1" --zone "$2" --worker all \
  --command "{ test $venv/installed -nt facealign-jax/setup.cfg || { $set_up; }; } && $launch$flags"
