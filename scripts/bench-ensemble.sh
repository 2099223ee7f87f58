# shellcheck shell=bash disable=SC2154
# The part of bench.sh that measures three Paddock members beside three of Apache ZooKeeper.

# shellcheck source=scripts/bench-load.sh
source "$root/scripts/bench-load.sh"

rows=("write 32 32" "write 32 1" "write 1 1")
failovers=5
# Three JVMs compile on the cores that they serve on.
jvm_warm_up=15s
[ -z "$short" ] || failovers=1 jvm_warm_up=500ms

# Paddock's members are 1 to 3 in these arrays, and ZooKeeper's 4 to 6.
pids=() ports=()

members() {
    if [ "$1" = paddock ]; then echo 1 2 3; else echo 4 5 6; fi
}

# Sets $port. It is below the ephemeral range, so that no connection takes it during a restart.
next_port() {
    port=$((${port_before:-$((20000 + RANDOM % 10000))} + 1)) port_before=$port
    if (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; then next_port; fi
}

# configure NAME: both get the same file, with the timing of ZooKeeper's sample configuration.
configure() {
    local member lines=''
    for member in $(members "$1"); do
        next_port
        lines+="server.$member=127.0.0.1:$port"
        next_port
        lines+=":$port"$'\n'
    done
    for member in $(members "$1"); do
        next_port
        ports[member]=$port
        mkdir "$work/member-$member"
        echo "$member" >"$work/member-$member/myid"
        cat >"$work/member-$member.cfg" <<END
dataDir=$work/member-$member
clientPortAddress=127.0.0.1
clientPort=$port
admin.enableServer=false
tickTime=2000
initLimit=10
syncLimit=5
$lines
END
    done
}

# launch NAME MEMBER
launch() {
    local config=$work/member-$2.cfg log=$work/member-$2.log
    if [ "$1" = paddock ]; then
        "$PADDOCK" serve --config "$config" >>"$log" 2>&1 &
    else
        "$root/scripts/zookeeper.sh" "$config" -Xmx1000m >>"$log" 2>&1 &
    fi
    pids[$2]=$!
}

# srvr MEMBER FIELD: fails unless the member is serving.
srvr() (
    local line
    exec 3<>"/dev/tcp/127.0.0.1/${ports[$1]}"
    printf srvr >&3
    while read -r -t 1 line <&3; do
        case $line in "$2: "*) echo "${line#*: }" && exit ;; esac
    done
    exit 1
)

# Waits until every member serves, and sets $leader and the addresses in $followers.
settle() {
    local member
    followers=()
    for member in $(members "$1"); do
        await "member-$member" "${pids[member]}" srvr "$member" Mode
    done
    for member in $(members "$1"); do
        if [ "$(srvr "$member" Mode)" = leader ]; then
            leader=$member
        else
            followers+=("127.0.0.1:${ports[member]}")
        fi
    done
}

# Connections take these in turn, so a single one goes through a follower on either side.
addresses() {
    settle "$1"
    echo "${followers[0]},${followers[1]},127.0.0.1:${ports[leader]}"
}

elections_so_far() {
    if [ "$1" = paddock ]; then
        cat "$work"/member-[123].log | grep -c 'leads term'
    else
        settle zookeeper
        echo $(($(srvr "$leader" Zxid) >> 32))
    fi
}

# fail_over NAME SIGNAL
fail_over() {
    settle "$1"
    # The shell would report the kill.
    {
        PYTHONPATH=$root/tests/interop python3 -B "$root/scripts/failover.py" \
            "$2" "${pids[leader]}" "${followers[@]}" >>"$work/$1 $2.json" 2>&3
        stop "${pids[leader]}"
    } 3>&2 2>/dev/null
    launch "$1" "$leader"
    settle "$1"
}

# print_line LABEL COMMAND [ARGUMENT]: the command gives each server's figure.
print_line() {
    local name
    printf '%-46s' "$1"
    for name in "${names[@]}"; do
        printf ' %21s' "$("$2" "$name" "${3:-}")"
    done
    echo
}

title() {
    if [ "$1" = paddock ]; then echo Paddock; else echo ZooKeeper; fi
}

elections() {
    cat "$work/$1.elections"
}

outage() {
    local sorted
    sorted=$(tr -dc '0-9\n' <"$work/$1 $2.json" | sort -n)
    echo "$(median "$work/$1 $2.json" ms) (${sorted%%$'\n'*}-${sorted##*$'\n'})"
}

choose_servers
for name in "${names[@]}"; do
    configure "$name"
    for member in $(members "$name"); do
        launch "$name" "$member"
    done
    settle "$name"
done
if [ -z "$no_zookeeper" ]; then
    say "warming the JVMs up"
    for row in "${rows[@]}"; do
        load "$(addresses zookeeper)" "$row" --warm-up 0s --duration "$jvm_warm_up" >/dev/null
    done
fi

for name in "${names[@]}"; do
    elections_so_far "$name" >"$work/$name.elections"
done
measure_rounds addresses
for name in "${names[@]}"; do
    count=$(($(elections_so_far "$name") - $(elections "$name")))
    echo "$count" >"$work/$name.elections"
done

# Kills come first, while most of the JVMs are warm.
for signal in KILL STOP; do
    say "SIG$signal for the leader"
    for ((round = 1; round <= failovers; round++)); do
        for name in "${names[@]}"; do
            fail_over "$name" "$signal"
        done
    done
done

print_conditions
echo "ensemble    three members each; for failovers, the median and range of $failovers"
print_table
echo
print_line '' title
print_line 'elections during the load' elections
print_line 'ms until writes resume, leader killed' outage KILL
print_line 'ms until writes resume, leader stopped' outage STOP
for pid in "${pids[@]}"; do
    stop "$pid"
done
