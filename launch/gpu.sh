#!/usr/bin/env bash
# One machine with GPUs, all of which are used: launch/gpu.sh CONFIG DATA WORKDIR [flags]
# Set up once with: pip install ".[cuda]", or ".[cuda13]", or JAX's plugin for ROCm
set -euo pipefail
exec python "$(dirname "$0")/train.py" --platform gpu --config "$1" --data "$2" --workdir "$3" "${@:4}"
