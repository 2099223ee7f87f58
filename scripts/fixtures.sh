#!/usr/bin/env bash
# Regenerates the named directories in tests/fixtures with the real servers, or all of ZooKeeper's.
# Paddock's own is written by $PADDOCK, or target/release/paddock.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
"$root/scripts/peers.sh" python

export PYTHONPATH=$root/tests/interop PYTHONPYCACHEPREFIX=$root/target/pycache
exec "$root/target/peers/python/bin/python" -m takeover.fixtures "$@"
