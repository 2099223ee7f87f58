#!/usr/bin/env bash
# Runs Apache ZooKeeper in the foreground, installing it first if need be.
# The JVM takes over this process, so the caller's signals reach the server itself.
# $ZOOKEEPER_RELEASE picks an earlier release, such as 3.4.14.
set -euo pipefail

if [ $# -eq 0 ]; then
    echo "usage: scripts/zookeeper.sh ZOO_CFG [JVM_FLAG...]" >&2
    exit 2
fi
config=$1
shift

root=$(cd "$(dirname "$0")/.." && pwd)
peer=zookeeper${ZOOKEEPER_RELEASE:+-$ZOOKEEPER_RELEASE}
"$root/scripts/peers.sh" "$peer"

# The caller's flags come last, so they win.
exec java -cp "$root/target/peers/$peer/lib/*" \
    -Dorg.slf4j.simpleLogger.defaultLogLevel=warn \
    -Dzookeeper.admin.enableServer=false \
    -Dzookeeper.jmx.log4j.disable=true \
    "$@" org.apache.zookeeper.server.quorum.QuorumPeerMain "$config"
