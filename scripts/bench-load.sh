# shellcheck shell=bash disable=SC2154,SC2034
# What bench.sh's two ZooKeeper parts share: the load, with syncing on, and its table.
# Each part sets $rows: a workload, connections, and requests in flight on each.

value_bytes=100
rounds=3 duration=3s warm_up=1s jvm_warm_up=8s
[ -z "$short" ] || rounds=1 duration=500ms warm_up=100ms jvm_warm_up=500ms

# load ADDRESS ROW FLAG...
load() {
    local address=$1 workload connections depth
    read -r workload connections depth <<<"$2"
    shift 2
    "$PADDOCK" bench --server "$address" --workload "$workload" --connections "$connections" \
        --depth "$depth" --value-size "$value_bytes" --json "$@"
}

# Sets $names to the servers that can be measured, and $no_zookeeper to why one cannot.
choose_servers() {
    names=(paddock zookeeper) no_zookeeper=$(why_not zookeeper)
    if [ -n "$no_zookeeper" ]; then
        names=(paddock)
        say "measuring Paddock alone, without ZooKeeper: $no_zookeeper"
    fi
}

# measure_rounds COMMAND: the command prints the address of the server that it is given by name.
# The servers alternate, so that a slow spell of the machine falls on both.
measure_rounds() {
    local round row name
    rm -f "$work"/*.json
    for ((round = 1; round <= rounds; round++)); do
        say "round $round of $rounds"
        for row in "${rows[@]}"; do
            for name in "${names[@]}"; do
                load "$("$1" "$name")" "$row" --warm-up "$warm_up" --duration "$duration" \
                    >>"$work/$name $row.json"
            done
        done
    done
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
    if [ -z "$no_zookeeper" ]; then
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
        for name in "${names[@]}"; do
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
