"""Kafka in ZooKeeper mode, on an ensemble of three."""

import json
import subprocess
from contextlib import ExitStack

import pytest
from kazoo.exceptions import NoNodeError

from harness import peers
from harness.process import ProcessGroup
from harness.server import HOST, free_port
from harness.waiting import PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.slow

BROKERS = (1, 2)
PARTITIONS = 4
SETTINGS = {
    "zookeeper.session.timeout.ms": 15_000,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": len(BROKERS),
    "group.initial.rebalance.delay.ms": 0,
    "auto.create.topics.enable": "false",
    "log.cleaner.enable": "false",
}


class Kafka:
    def __init__(self, directory, hosts):
        self.directory = directory
        self.hosts = hosts
        self.java = ["java", *peers.LIGHT_JVM, "-Xmx256m", "-cp", f"{peers.install('kafka')}/lib/*"]
        self.addresses = {number: f"{HOST}:{free_port()}" for number in BROKERS}
        self.brokers = {}

    def launch(self, number):
        settings = SETTINGS | {
            "broker.id": number,
            "listeners": f"PLAINTEXT://{self.addresses[number]}",
            "log.dirs": self.directory / str(number),
            "zookeeper.connect": f"{self.hosts}/kafka",
        }
        config = self.directory / f"{number}.properties"
        config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        command = [*self.java, "kafka.Kafka", config]
        self.brokers[number] = ProcessGroup(command, config.with_suffix(".log"))

    def kill(self, number):
        broker = self.brokers.pop(number)
        broker.kill()
        print(broker.log_tail())

    def close(self):
        for number in list(self.brokers):
            self.kill(number)

    def create(self, topic, replicas):
        shape = [f"--partitions={PARTITIONS}", f"--replication-factor={replicas}"]
        self._tool("org.apache.kafka.tools.TopicCommand", topic, "--create", *shape)

    def produce(self, topic, messages):
        # Keys spread the messages over the partitions.
        options = ["--property=parse.key=true", "--request-required-acks=all"]
        lines = "".join(f"{message}\t{message}\n" for message in messages)
        self._tool("kafka.tools.ConsoleProducer", topic, *options, lines=lines)

    def consume(self, topic, count):
        """The next messages for one consumer group, which remembers where it was."""
        options = ["--group=readers", "--from-beginning", f"--max-messages={count}"]
        main = "org.apache.kafka.tools.consumer.ConsoleConsumer"
        return set(self._tool(main, topic, *options).split())

    def _tool(self, main, topic, *options, lines=""):
        servers = ",".join(self.addresses[number] for number in self.brokers)
        command = [*self.java, main, f"--bootstrap-server={servers}", f"--topic={topic}", *options]
        done = subprocess.run(
            command, input=lines, capture_output=True, text=True, timeout=3 * PATIENCE_SECONDS
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


def batch(name):
    return {f"{name}-{n}" for n in range(100)}


def test_messages_outlive_a_leader_and_a_controller(start_ensemble, product, connect, tmp_path):
    ensemble = start_ensemble(product)
    leader = ensemble.leader()
    client = connect(ensemble.without(leader)[0])
    kafka = Kafka(tmp_path, ",".join(peer.address for peer in ensemble.peers))

    def read(path):
        for broker in kafka.brokers.values():
            broker.check()
        try:
            return json.loads(client.retry(client.get, f"/kafka/{path}")[0])
        except NoNodeError:
            return {}

    def await_in_sync(topic, brokers):
        states = [f"brokers/topics/{topic}/partitions/{n}/state" for n in range(PARTITIONS)]
        wait_until(
            lambda: all(set(read(state).get("isr", [])) == set(brokers) for state in states),
            f"the replicas of {topic} that are in sync are {brokers}",
        )

    with ExitStack() as cleanup:
        cleanup.callback(kafka.close)
        for number in BROKERS:
            kafka.launch(number)
        for number in BROKERS:
            wait_until(lambda n=number: read(f"brokers/ids/{n}"), f"broker {number} registers")
        kafka.create("orders", replicas=2)
        await_in_sync("orders", BROKERS)
        kafka.produce("orders", batch("first"))
        assert kafka.consume("orders", 100) == batch("first")

        # The brokers' sessions move to other members, and Kafka's controller stays.
        controller, epoch = read("controller")["brokerid"], read("controller_epoch")
        leader.kill()
        ensemble.leader(among=ensemble.without(leader))
        kafka.produce("orders", batch("second"))
        kafka.create("refunds", replicas=2)
        await_in_sync("refunds", BROKERS)
        assert (read("controller")["brokerid"], read("controller_epoch")) == (controller, epoch)

        (survivor,) = set(BROKERS) - {controller}
        kafka.kill(controller)
        wait_until(lambda: read("controller").get("brokerid") == survivor, "the other takes over")
        assert read("controller_epoch") == epoch + 1
        await_in_sync("orders", [survivor])
        kafka.create("returns", replicas=1)
        await_in_sync("returns", [survivor])
        kafka.produce("orders", batch("third"))
        assert kafka.consume("orders", 200) == batch("second") | batch("third")

        kafka.launch(controller)
        await_in_sync("orders", BROKERS)
