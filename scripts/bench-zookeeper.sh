# shellcheck shell=bash disable=SC2154
# The part of bench.sh that measures Paddock beside Apache ZooKeeper, with syncing on.

# Workload, connections, requests in flight on each.
rows=("read 32 32" "write 32 32" "mixed 32 32" "read 32 1" "write 32 1" "read 1 1" "write 1 1")
value_bytes=100
rounds=3 duration=3s warm_up=1s jvm_warm_up=8s
[ -z "$short" ] || rounds=1 duration=500ms warm_up=100ms jvm_warm_up=500ms

start_zookeeper() {
    pick_port
    zookeeper_address=127.0.0.1:$port
    cat >"$work/zoo.cfg" <<END
dataDir=$work/zookeeper
clientPortAddress=127.0.0.1
clientPort=$port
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

filesystem() {
    if [ "$(uname)" = Darwin ]; then
        mount | sed -n "s|^$(df -P "$work" | awk 'NR == 2 { print $1 }') on .*(\([^,)]*\).*|\1|p"
    else
        df -PT "$work" | awk 'NR == 2 { print $2 }'
    fi
}

print_conditions() {
    local jar
    print_machine
    echo "filesystem  $(filesystem), syncing on"
    if [ -n "$zookeeper_pid" ]; then
        jar=$(basename "$root"/target/peers/zookeeper/lib/zookeeper-[0-9]*.jar .jar)
        echo "ZooKeeper   ${jar#zookeeper-}, $(java_version)"
    else
        echo "ZooKeeper   not measured: $no_zookeeper"
    fi
    echo "method      $value_bytes-byte values; rounds of $duration, the median of $rounds"
}

print_table() {
    local row name results figures
    for row in "${rows[@]}"; do
        figures=''
        for name in paddock ${zookeeper_pid:+zookeeper}; do
            results="$work/$name $row.json"
            figures+=" $(median "$results" requests_per_second) $(median "$results" p99)"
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

zookeeper_pid='' no_zookeeper=$(why_not zookeeper)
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
stop "$zookeeper_pid"
