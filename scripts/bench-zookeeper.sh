# shellcheck shell=bash disable=SC2154
# The part of bench.sh that measures one Paddock beside one Apache ZooKeeper.

# shellcheck source=scripts/bench-load.sh
source "$root/scripts/bench-load.sh"

rows=("read 32 32" "write 32 32" "mixed 32 32" "read 32 1" "write 32 1" "read 1 1" "write 1 1")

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

address() {
    if [ "$1" = paddock ]; then echo "$paddock_address"; else echo "$zookeeper_address"; fi
}

choose_servers
if [ -z "$no_zookeeper" ]; then
    start_zookeeper
    say "warming the JVM up"
    for row in "${rows[@]}"; do
        load "$zookeeper_address" "$row" --warm-up 0s --duration "$jvm_warm_up" >/dev/null
    done
fi
start_paddock
measure_rounds address

print_conditions
print_table
stop "${zookeeper_pid:-}"
