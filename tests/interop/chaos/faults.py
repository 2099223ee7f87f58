"""What is done to an ensemble. Each fault lasts for a `with` block, and spares a majority."""

import shutil
import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from random import Random

from chaos.link import State
from chaos.network import Network
from harness.ensemble import Ensemble, Peer

Fault = Callable[[], AbstractContextManager[None]]


class Faults:
    def __init__(self, ensemble: Ensemble, network: Network, random: Random) -> None:
        self._ensemble = ensemble
        self._network = network
        self._random = random

    def by_name(self) -> dict[str, Fault]:
        faults: dict[str, Fault] = {
            "kill all": self._kill_all,
            "rolling restart": self._roll,
            "wipe follower": self._wipe,
        }
        for role, choose in [("leader", self._with_leader), ("follower", self._followers)]:
            faults[f"kill {role}"] = partial(self._kill, choose)
            faults[f"pause {role}"] = partial(self._pause, choose)
            for state in [State.SILENT, State.RESET]:
                faults[f"isolate {role}, {state.value}"] = partial(self._isolate, choose, state)
        for state in [State.SILENT, State.RESET]:
            faults[f"cut one link, {state.value}"] = partial(self._cut_one_link, state)
        return faults

    def _followers(self) -> list[Peer]:
        """A minority, of any size."""
        followers = self._ensemble.without(self._ensemble.leader())
        return self._random.sample(followers, self._random.randint(1, len(followers) // 2))

    def _with_leader(self) -> list[Peer]:
        return list({self._ensemble.leader(), *self._followers()[1:]})

    @contextmanager
    def _kill(self, choose: Callable[[], list[Peer]]) -> Iterator[None]:
        victims = choose()
        self._end(victims, Peer.kill)
        yield
        self._revive(victims)

    @contextmanager
    def _kill_all(self) -> Iterator[None]:
        """The leader comes back last, so the others must hold all that it acknowledged."""
        late = self._with_leader()
        for peer in self._ensemble.peers:
            peer.send_signal(signal.SIGKILL)
        self._ensemble.kill()
        self._revive(self._ensemble.without(*late))
        yield
        self._revive(late)

    @contextmanager
    def _wipe(self) -> Iterator[None]:
        """Only a snapshot can bring it back."""
        victim = self._followers()[0]
        self._end([victim], Peer.kill)
        shutil.rmtree(victim.data_directory)
        victim.make_data_directory()
        yield
        self._revive([victim])

    @contextmanager
    def _roll(self) -> Iterator[None]:
        peers = self._ensemble.peers
        for peer in self._random.sample(peers, len(peers)):
            self._end([peer], Peer.stop)
            self._revive([peer])
            self._ensemble.leader()
        yield

    @contextmanager
    def _pause(self, choose: Callable[[], list[Peer]]) -> Iterator[None]:
        victims = choose()
        for peer in victims:
            peer.send_signal(signal.SIGSTOP)
        yield
        for peer in victims:
            peer.send_signal(signal.SIGCONT)

    @contextmanager
    def _isolate(self, choose: Callable[[], list[Peer]], state: State) -> Iterator[None]:
        victims = choose()
        self._network.part(victims, self._ensemble.without(*victims), state)
        yield
        self._network.heal()

    @contextmanager
    def _cut_one_link(self, state: State) -> Iterator[None]:
        self._network.part([self._ensemble.leader()], self._followers()[:1], state)
        yield
        self._network.heal()

    def _end(self, peers: list[Peer], end: Callable[[Peer], None]) -> None:
        for peer in peers:
            end(peer)
        self._network.refuse_calls_to(peers)

    def _revive(self, peers: list[Peer]) -> None:
        self._network.heal()
        for peer in peers:
            peer.launch()
