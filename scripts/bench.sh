#!/usr/bin/env bash
# Measures Paddock beside Apache ZooKeeper and beside Eureka, all on loopback with default settings.
# Each part has a file of its own, which uses the functions here.
set -euo pipefail
export LC_ALL=C

root=$(cd "$(dirname "$0")/.." && pwd)

usage() {
    cat <<'END'
usage: scripts/bench.sh [--only zookeeper|ensemble|eureka] [--short] [--data-dir DIR]

  --only PART     one server beside ZooKeeper, three beside three, or one beside Eureka;
                  each takes four or five minutes, and the ensemble needs python3
  --short         brief, small rounds on a half-warm JVM: checks the set-up, and proves nothing
  --data-dir DIR  where the servers keep their data while they run (target/);
                  their logs may take several gigabytes

The binary is $PADDOCK, or else a fresh release build.
END
}

only='' short='' data_parent=$root/target

while [ $# -gt 0 ]; do
    case "$1 ${2:-}" in
    "--only zookeeper" | "--only ensemble" | "--only eureka") only=$2; shift ;;
    "--short "*) short=yes ;;
    "--data-dir "?*) data_parent=$2; shift ;;
    "-h "* | "--help "*) usage; exit ;;
    *) usage >&2; exit 2 ;;
    esac
    shift
done

say() {
    echo "bench.sh: $*" >&2
}

# Nothing that is stopped has data worth keeping, and a JVM out of memory may ignore a request.
stop() {
    [ -n "$1" ] || return 0
    kill -KILL "$1" 2>/dev/null || true
    wait "$1" 2>/dev/null || true
}

clean_up() {
    local pid
    for pid in $(jobs -p); do
        stop "$pid"
    done
    rm -rf "$work"
}

# await NAME PID COMMAND...: retries the command for as long as the server may yet come up.
await() {
    local name=$1 pid=$2 deadline=$((SECONDS + 180))
    shift 2
    until "$@" >/dev/null 2>&1; do
        if ! kill -0 "$pid" 2>/dev/null || [ "$SECONDS" -ge "$deadline" ]; then
            say "$name did not start:"
            cat "$work/$name.log" >&2
            exit 1
        fi
        sleep 0.1
    done
}

# Replaces the one that is running with an empty one.
start_paddock() {
    stop "${paddock_pid:-}"
    rm -rf "$work/paddock"
    : >"$work/paddock.out"
    "$PADDOCK" serve --port 0 --http-port 0 --data-dir "$work/paddock" \
        >"$work/paddock.out" 2>"$work/paddock.log" &
    paddock_pid=$!
    await paddock "$paddock_pid" grep '^zookeeper listening on ' "$work/paddock.out"
    await paddock "$paddock_pid" grep '^http listening on ' "$work/paddock.out"
    paddock_address=$(sed -n 's/^zookeeper listening on //p' "$work/paddock.out")
    paddock_url=http://$(sed -n 's/^http listening on //p' "$work/paddock.out")/eureka/
}

# Sets $port. The other servers cannot pick a free one, so they take over one that Paddock picked.
pick_port() {
    start_paddock
    stop "$paddock_pid"
    paddock_pid='' port=${paddock_address##*:}
}

# why_not PEER: installs the server, or prints what stands in the way.
why_not() {
    # macOS has a `java` on the path even without Java.
    if ! java -version >/dev/null 2>&1; then
        echo "there is no Java"
    elif ! "$root/scripts/peers.sh" "$1" >&2; then
        echo "it could not be installed"
    fi
}

# median FILE FIELD: over the file's lines of JSON.
median() {
    sed "s/.*\"$2\":\([0-9.]*\).*/\1/" "$1" | sort -n |
        awk '{ value[NR] = $1 } END { print value[int((NR + 1) / 2)] }'
}

java_version() {
    java -version 2>&1 | grep ' version '
}

print_machine() {
    echo "machine     $(uname -srm), $(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN) cores"
    echo "Paddock     $("$PADDOCK" --version)"
}

if [ -z "${PADDOCK:-}" ]; then
    cargo build --release --locked --manifest-path "$root/Cargo.toml" --target-dir "$root/target"
    PADDOCK=$root/target/release/paddock
fi

mkdir -p "$data_parent"
work=$(mktemp -d "$(cd "$data_parent" && pwd)/bench.XXXXXX")
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

# shellcheck source=scripts/bench-zookeeper.sh
[ "${only:-zookeeper}" != zookeeper ] || source "$root/scripts/bench-zookeeper.sh"
[ -n "$only" ] || echo
# shellcheck source=scripts/bench-ensemble.sh
[ "${only:-ensemble}" != ensemble ] || source "$root/scripts/bench-ensemble.sh"
[ -n "$only" ] || echo
# shellcheck source=scripts/bench-eureka.sh
[ "${only:-eureka}" != eureka ] || source "$root/scripts/bench-eureka.sh"
