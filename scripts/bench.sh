#!/usr/bin/env bash
# Measures Paddock beside Apache ZooKeeper and beside Eureka. The work is done in bench/, and
# `scripts/bench.sh --help` lists the options.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
peers=$root/target/peers

"$root/scripts/peers.sh" psutil
PYTHONPATH=$root/scripts:$root/tests/interop:$peers/psutil \
    exec "$peers/python/bin/python" -B -m bench "$@"
