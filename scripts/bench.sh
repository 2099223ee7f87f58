#!/usr/bin/env bash
# Measures Paddock beside Apache ZooKeeper and beside Eureka. The work is done in bench/, and
# `scripts/bench.sh --help` lists the options.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
peers=$root/target/peers

python3 -c 'import ensurepip, sys; assert sys.version_info >= (3, 11)' 2>/dev/null || {
    echo "bench.sh: Python 3.11 or later is needed, with venv (python3-venv on Debian)" >&2
    exit 1
}
"$root/scripts/peers.sh" psutil
PYTHONPATH=$root/scripts:$root/tests/interop:$peers/psutil \
    exec "$peers/python/bin/python" -B -m bench "$@"
