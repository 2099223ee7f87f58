# shellcheck shell=bash disable=SC2154
# The part of bench.sh that measures Paddock beside Spring Cloud's Eureka server.

sizes=(10000 100000) delta_size=100
rounds=3 duration=3s warm_up=1s jvm_warm_up=12s
heap=2g
# How long a server may take over one size, from the first registration to the last fetch.
patience_seconds=100
[ -z "$short" ] || sizes=(200 1000) rounds=1 duration=500ms warm_up=100ms jvm_warm_up=500ms

# get URL [FLAG...]
get() {
    curl --silent --fail --noproxy '*' --max-time 30 --output "$work/reply" "$@"
}

# Replaces both servers with empty ones.
start_servers() {
    stop "$eureka_pid"
    if [ -z "$no_eureka" ]; then
        pick_port
        JAVA_OPTS="-Xmx$heap -XX:+ExitOnOutOfMemoryError" "$root/scripts/eureka.sh" "$port" \
            >"$work/eureka.log" 2>&1 &
        eureka_pid=$! eureka_url=http://127.0.0.1:$port/eureka/
        await eureka "$eureka_pid" get "${eureka_url}status"
    fi
    start_paddock
}

# set_command NAME WORKLOAD INSTANCES WARM_UP [DURATION]: not run here, so that a caller that puts it
# in the background gets the generator's own process.
set_command() {
    local url=$1_url
    command=("$PADDOCK" bench --server "${!url}" --workload "$2" --instances "$3" --warm-up "$4"
        --duration "${5:-$duration}" --timeout "${patience_seconds}s" --json)
}

# For a server's first load of a kind.
first_warm_up() {
    if [ "$1" = eureka ]; then echo "$jvm_warm_up"; else echo "$warm_up"; fi
}

# The delta comes first, while it holds nothing but its own instances.
measure_rates() {
    local name workload round warm
    say "delta fetches"
    for name in "${names[@]}"; do
        set_command "$name" delta "$delta_size" "$(first_warm_up "$name")"
        "${command[@]}" >"$work/$name delta.json"
    done
    # The servers alternate, so that a slow spell of the machine falls on both.
    for ((round = 1; round <= rounds; round++)); do
        say "heartbeats and registrations, round $round of $rounds"
        for workload in heartbeat register; do
            for name in "${names[@]}"; do
                warm=$warm_up
                [ "$round" -gt 1 ] || warm=$(first_warm_up "$name")
                set_command "$name" "$workload" "${sizes[0]}" "$warm"
                "${command[@]}" >>"$work/$name $workload.json"
            done
        done
    done
}

# await_result PID FILE: fails if the generator ends, or patience does, with the file still empty.
await_result() {
    local deadline=$((SECONDS + patience_seconds))
    while [ ! -s "$2" ] && kill -0 "$1" 2>/dev/null && [ "$SECONDS" -lt "$deadline" ]; do
        sleep 0.02
    done
    [ -s "$2" ]
}

# measure_size NAME INSTANCES: the generator is stopped before it has cancelled them.
measure_size() {
    local pid=$1_pid results="$work/$1 full $2.json" generator resident='' why
    set_command "$1" full "$2" "$(first_warm_up "$1")"
    "${command[@]}" >"$results" 2>"$work/generator.log" &
    generator=$!
    if await_result "$generator" "$results"; then
        resident=$(ps -o rss= -p "${!pid}" || true)
    fi
    stop "$generator"
    if [ -n "$resident" ]; then
        echo "{\"resident_kib\":$((resident))}" >"$work/$1 memory $2.json"
    else
        why=$(grep -m 1 OutOfMemoryError "$work/$1.log" || sed -n 1p "$work/generator.log")
        failures+=("$1 failed at $2 instances: ${why:-no result in $patience_seconds s}")
        rm "$results"
    fi
    stop "${!pid}"
    printf -v "$pid" %s ''
}

# Paddock's ZooKeeper port, with the registry idle and then under fetches without a pause.
measure_neighbour() {
    local size=${sizes[1]} reads generator
    reads=("$PADDOCK" bench --connections 1 --depth 1 --warm-up "$warm_up" --duration "$duration"
        --json)
    say "ZooKeeper reads beside full fetches"
    start_paddock
    "${reads[@]}" --server "$paddock_address" >"$work/alone.json"
    set_command paddock full "$size" 0s 1h
    "${command[@]}" >/dev/null &
    generator=$!
    await paddock "$generator" is_listed "$size"
    # The generator checks its first listing in full, and only then fetches the second.
    "${reads[@]}" --server "$paddock_address" >/dev/null
    "${reads[@]}" --server "$paddock_address" >"$work/beside.json"
    kill -0 "$generator"
    stop "$generator"
}

# is_listed COUNT: by the hash code, which every listing of all applications carries.
is_listed() {
    get "${paddock_url}apps/" --compressed --header 'Accept: application/json' &&
        grep -q "UP_$1_" "$work/reply"
}

# row LABEL RESULTS FIELD DIVISOR: the ratio is Paddock's advantage.
row() {
    local name figures=()
    for name in paddock eureka; do
        if [ -s "$work/$name $2.json" ]; then
            figures+=("$(median "$work/$name $2.json" "$3")")
        else
            figures+=(-)
        fi
    done
    awk -v label="$1" -v field="$3" -v unit="$4" -v ours="${figures[0]}" -v theirs="${figures[1]}" '
        function show(value) {
            return value == "-" ? "-" : sprintf(unit == 1 ? "%d" : "%.2f", value / unit)
        }
        BEGIN {
            ratio = "-"
            if (ours + 0 > 0 && theirs + 0 > 0)
                ratio = sprintf("%.1f", field ~ /per_second/ ? ours / theirs : theirs / ours)
            printf "%-44s %10s %10s %7s\n", label, show(ours), show(theirs), ratio
        }'
}

# reads_row LABEL FILE
reads_row() {
    echo "$(median "$2" requests_per_second) $(median "$2" p99) $(median "$2" max)" |
        awk -v label="$1" '{ printf "%-44s %10d %10.3f %7.1f\n", label, $1, $2 / 1000, $3 / 1000 }'
}

print_conditions() {
    local jar
    print_machine
    if [ -z "$no_eureka" ]; then
        jar=$(basename "$root"/target/peers/eureka/lib/eureka-core-[0-9]*.jar .jar)
        echo "Eureka      ${jar#eureka-core-} under Spring Cloud, $(java_version), a heap of $heap"
    else
        echo "Eureka      not measured: $no_eureka"
    fi
    echo "rates       32 connections, one request on each; rounds of $duration, the median of $rounds"
    echo "            (of one for deltas); ${sizes[0]} instances, or $delta_size in the delta"
    echo "sizes       a new process for each; gzipped JSON on one connection; the first fetch"
    echo "            follows the registrations, and the repeated ones find the registry unchanged"
}

print_table() {
    local size failure
    printf '\n%-44s %10s %10s %7s\n' "" Paddock Eureka ratio
    row "heartbeats/s" heartbeat requests_per_second 1
    row "heartbeat p99, ms" heartbeat p99 1000
    row "registrations/s" register requests_per_second 1
    row "delta fetches/s" delta requests_per_second 1
    for size in "${sizes[@]}"; do
        row "$size instances: first full fetch, ms" "full $size" first_fetch_us 1000
        row "$size instances: repeated full fetch, ms" "full $size" p50 1000
        row "$size instances: listing, KiB" "full $size" listing_bytes 1024
        row "$size instances: resident after that, MiB" "memory $size" resident_kib 1024
    done
    for failure in ${failures[@]+"${failures[@]}"}; do
        echo "$failure"
    done
    printf '\n%-44s %10s %10s %7s\n' \
        "Paddock's ZooKeeper reads, one at a time" reads/s "p99 ms" "max ms"
    reads_row alone "$work/alone.json"
    reads_row "during full fetches of ${sizes[1]} instances" "$work/beside.json"
}

names=(paddock eureka) failures=() eureka_pid='' no_eureka=$(why_not eureka)
if [ -n "$no_eureka" ]; then
    say "measuring Paddock alone, without Eureka: $no_eureka"
    names=(paddock)
fi

start_servers
measure_rates
for size in "${sizes[@]}"; do
    say "full fetches and memory at $size instances"
    start_servers
    # Eureka goes first, since a JVM that has just started is still compiling.
    [ -n "$no_eureka" ] || measure_size eureka "$size"
    measure_size paddock "$size"
done
measure_neighbour

print_conditions
print_table
