#!/usr/bin/env bash
# Runs Spring Cloud's Eureka server on loopback, in the foreground, installing it first if need be.
# The JVM takes over this process, so the caller's signals reach the server itself.
# It stands alone unless the arguments name peers. $JAVA_OPTS holds flags for the JVM.
set -euo pipefail

if [ $# -eq 0 ]; then
    echo "usage: scripts/eureka.sh PORT [--SPRING.PROPERTY=VALUE...]" >&2
    exit 2
fi
port=$1
shift

root=$(cd "$(dirname "$0")/.." && pwd)
"$root/scripts/peers.sh" eureka
peer=$root/target/peers/eureka

# The defaults are system properties, which the caller's arguments override. As arguments they
# would not be overridden, since Spring joins the values of an argument that is repeated.
defaults=(
    -Dserver.address=127.0.0.1
    "-Dserver.port=$port"
    -Dspring.application.name=eureka
    -Dspring.main.banner-mode=off
    -Dlogging.level.root=warn
    -Deureka.client.register-with-eureka=false
    -Deureka.client.fetch-registry=false
    # Without this, whatever listens on port 8761 would be its peer.
    "-Deureka.client.service-url.defaultZone=http://127.0.0.1:$port/eureka/"
    # It asks no other host: not DNS for its name, nor a cloud for its metadata.
    -Deureka.instance.hostname=127.0.0.1
    -Deureka.instance.ip-address=127.0.0.1
    -Deureka.datacenter=default
    -Djdk.net.hosts.file=/etc/hosts
)
read -ra java_opts <<<"${JAVA_OPTS:-}"

exec java -cp "$peer/classes:$peer/lib/*" "${defaults[@]}" "${java_opts[@]}" Eureka "$@"
