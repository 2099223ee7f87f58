#!/usr/bin/env bash
# Measures Paddock beside Apache ZooKeeper, both on loopback, with default settings and syncing on.
set -euo pipefail
export LC_ALL=C

root=$(cd "$(dirname "$0")/.." && pwd)

usage() {
    cat <<'END'
usage: scripts/bench.sh [--short] [--data-dir DIR]

  --short         one brief round on a half-warm JVM: checks the set-up, and proves nothing
  --data-dir DIR  where both servers keep their data while they run (target/);
                  their logs may take several gigabytes

The binary is $PADDOCK, or else a fresh release build. A full run takes about four minutes.
END
}

# Workload, connections, requests in flight on each.
rows=("read 32 32" "write 32 32" "mixed 32 32" "read 32 1" "write 32 1" "read 1 1" "write 1 1")
value_bytes=100
rounds=3 duration=3s warm_up=1s jvm_warm_up=8s
data_parent=$root/target

while [ $# -gt 0 ]; do
    case $1 in
    --short) rounds=1 duration=500ms warm_up=100ms jvm_warm_up=500ms ;;
    --data-dir)
        [ $# -gt 1 ] || { usage >&2; exit 2; }
        data_parent=$2
        shift
        ;;
    -h | --help) usage; exit ;;
    *) usage >&2; exit 2 ;;
    esac
    shift
done

say() {
    echo "bench.sh: $*" >&2
}

stop() {
    [ -n "$1" ] || return 0
    kill "$1" 2>/dev/null || true
    wait "$1" 2>/dev/null || true
}

clean_up() {
    stop "$paddock_pid"
    stop "$zookeeper_pid"
    rm -rf "$work"
}

# await NAME PID COMMAND...: retries the command for as long as the server may yet come up.
await() {
    local name=$1 pid=$2 deadline=$((SECONDS + 60))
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

start_paddock() {
    : >"$work/paddock.out"
    "$PADDOCK" serve --port 0 --data-dir "$work/paddock" \
        >"$work/paddock.out" 2>"$work/paddock.log" &
    paddock_pid=$!
    await paddock "$paddock_pid" grep '^zookeeper listening on ' "$work/paddock.out"
    paddock_address=$(sed -n 's/^zookeeper listening on //p' "$work/paddock.out")
}

start_zookeeper() {
    # ZooKeeper cannot pick a free port, so it takes over one that Paddock picked.
    start_paddock
    stop "$paddock_pid"
    paddock_pid='' zookeeper_address=$paddock_address
    cat >"$work/zoo.cfg" <<END
dataDir=$work/zookeeper
clientPortAddress=127.0.0.1
clientPort=${zookeeper_address##*:}
admin.enableServer=false
END
    # The heap is the one that ZooKeeper's own start script sets.
    "$root/scripts/zookeeper.sh" "$work/zoo.cfg" -Xmx1000m >"$work/zookeeper.log" 2>&1 &
    zookeeper_pid=$!
    await zookeeper "$zookeeper_pid" load "$zookeeper_address" "read 1 1" \
        --nodes 1 --requests 1 --warm-up 0s --timeout 1s
}

# load ADDRESS ROW FLAG...
load() {
    local address=$1 workload connections depth
    read -r workload connections depth <<<"$2"
    shift 2
    "$PADDOCK" bench --server "$address" --workload "$workload" --connections "$connections" \
        --depth "$depth" --value-size "$value_bytes" --json "$@"
}

# measure NAME ADDRESS ROW
measure() {
    load "$2" "$3" --warm-up "$warm_up" --duration "$duration" >>"$work/$1 $3.json"
}

# median NAME ROW FIELD
median() {
    sed "s/.*\"$3\":\([0-9.]*\).*/\1/" "$work/$1 $2.json" | sort -n |
        sed -n "$(((rounds + 1) / 2))p"
}

filesystem() {
    if [ "$(uname)" = Darwin ]; then
        mount | sed -n "s|^$(df -P "$work" | awk 'NR == 2 { print $1 }') on .*(\([^,)]*\).*|\1|p"
    else
        df -PT "$work" | awk 'NR == 2 { print $2 }'
    fi
}

print_conditions() {
    local jar
    echo "machine     $(uname -srm), $(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN) cores"
    echo "filesystem  $(filesystem), syncing on"
    echo "Paddock     $("$PADDOCK" --version)"
    if [ -n "$zookeeper_pid" ]; then
        jar=$(basename "$root"/target/peers/zookeeper/lib/zookeeper-[0-9]*.jar .jar)
        echo "ZooKeeper   ${jar#zookeeper-}, $(java -version 2>&1 | grep ' version ')"
    else
        echo "ZooKeeper   not measured: $no_zookeeper"
    fi
    echo "method      $value_bytes-byte values; rounds of $duration, the median of $rounds"
}

print_table() {
    local row name figures
    for row in "${rows[@]}"; do
        figures=''
        for name in paddock ${zookeeper_pid:+zookeeper}; do
            figures+=" $(median "$name" "$row" requests_per_second) $(median "$name" "$row" p99)"
        done
        echo "$row$figures"
    done | awk '
        NR == 1 {
            printf "\n%-10s %23s %11s %8s", "work", "connections x in flight", "Paddock/s", "p99 ms"
            if (NF > 5) printf " %13s %8s %7s", "ZooKeeper/s", "p99 ms", "ratio"
            print ""
        }
        {
            work = ($1 == "mixed") ? "90% reads" : $1 "s"
            printf "%-10s %23s %11d %8.3f", work, $2 " x " $3, $4, $5 / 1000
            if (NF > 5) printf " %13d %8.3f %7.1f", $6, $7 / 1000, $4 / $6
            print ""
        }'
}

if [ -z "${PADDOCK:-}" ]; then
    cargo build --release --locked --manifest-path "$root/Cargo.toml" --target-dir "$root/target"
    PADDOCK=$root/target/release/paddock
fi

mkdir -p "$data_parent"
work=$(mktemp -d "$(cd "$data_parent" && pwd)/bench.XXXXXX")
paddock_pid='' zookeeper_pid='' no_zookeeper=''
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

# macOS has a `java` on the path even without Java.
if ! java -version >/dev/null 2>&1; then
    no_zookeeper="there is no Java"
elif ! "$root/scripts/peers.sh" zookeeper; then
    no_zookeeper="it could not be installed"
fi

if [ -n "$no_zookeeper" ]; then
    say "measuring Paddock alone, without ZooKeeper: $no_zookeeper"
else
    start_zookeeper
    say "warming the JVM up"
    for row in "${rows[@]}"; do
        load "$zookeeper_address" "$row" --warm-up 0s --duration "$jvm_warm_up" >/dev/null
    done
fi
start_paddock

# The servers alternate, so that a slow spell of the machine falls on both.
for ((round = 1; round <= rounds; round++)); do
    say "round $round of $rounds"
    for row in "${rows[@]}"; do
        measure paddock "$paddock_address" "$row"
        [ -z "$zookeeper_pid" ] || measure zookeeper "$zookeeper_address" "$row"
    done
done

print_conditions
print_table
