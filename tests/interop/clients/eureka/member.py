"""Usage: member.py SERVICE_URL PORT. Plays the part described in eureka/members.py."""

import asyncio
import signal
import sys
import threading

from py_eureka_client.eureka_client import EurekaClient  # type: ignore[import-not-found]

REPORT_INTERVAL_SECONDS = 0.05

# The client's heartbeats outlive its stop(), and a late one would register it again.
may_beat = threading.Lock()


class Client(EurekaClient):  # type: ignore[misc]
    async def send_heartbeat(self) -> None:
        with may_beat:
            await super().send_heartbeat()


async def main(service_url: str, port: str) -> None:
    client = Client(
        eureka_server=service_url,
        app_name="member",
        instance_id="member-1",
        instance_host="127.0.0.1",
        instance_ip="127.0.0.1",
        instance_port=int(port),
        data_center_name="MyOwn",
        metadata={"colour": "green"},
        renewal_interval_in_secs=1,
    )
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    await client.start()

    last_ports = None
    while not stopping.is_set():
        stock = client.applications.get_application("STOCK")
        ports = sorted(instance.port.port for instance in stock.up_instances)
        if ports != last_ports:
            print("sees", *ports, flush=True)
            last_ports = ports
        await asyncio.sleep(REPORT_INTERVAL_SECONDS)
    may_beat.acquire()
    await client.stop()


asyncio.run(main(*sys.argv[1:]))
