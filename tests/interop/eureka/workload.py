"""Random requests for every route."""

from collections.abc import Callable
from dataclasses import replace
from random import Random
from urllib.parse import quote

from eureka.api import REPLICATED, Request
from eureka.documents import JSON, XML, Document, render
from eureka.instances import DIRTY_TIMESTAMPS, NAMES, STATUSES, VIPS, Instances, Name

ACTIONS = ["Register", "Heartbeat", "Heartbeat", "Cancel", "StatusUpdate", "DeleteStatusOverride"]

# The statuses that a run must draw from each kind of request.
OUTCOMES = {
    "register": {204},
    "register_badly": {400, 415},
    "heartbeat": {200, 404, 409},
    "cancel": {200, 404},
    "override": {200, 400, 404},
    "remove_override": {200, 400, 404},
    "update_metadata": {200, 404},
    "batch": {200},
    "get_instance": {200, 404},
    "get_application": {200, 404},
    "get_listing": {200},
    "get_vip": {200},
    "stray": {400, 404, 405},
}


class Workload:
    def __init__(self, seed: int) -> None:
        self._random = Random(seed)
        self._instances = Instances(self._random)
        self._weights: dict[Callable[[Name], Request], int] = {
            self.register: 6,
            self.register_badly: 1,
            self.heartbeat: 5,
            self.cancel: 3,
            self.override: 3,
            self.remove_override: 3,
            self.update_metadata: 2,
            self.batch: 3,
            self.get_instance: 3,
            self.get_application: 2,
            self.get_listing: 3,
            self.get_vip: 2,
            self.stray: 1,
        }

    def next(self) -> tuple[str, Request]:
        """A request and its kind."""
        random = self._random
        (kind,) = random.choices(list(self._weights), list(self._weights.values()))
        name = random.choice(NAMES)
        request = kind(name._replace(app=name.app.lower()) if self._chance(0.2) else name)
        return kind.__name__, replace(
            request,
            prefix=random.choice(["/eureka/", "/eureka/v2/"]),
            path=request.path + ("/" if self._chance(0.1) else ""),
            headers={**self._headers(), **request.headers},
        )

    def register(self, name: Name) -> Request:
        return self._registration(name, self._instances.valid(name))

    def register_badly(self, name: Name) -> Request:
        if self._chance(0.6):
            invent = self._instances.invalid if self._chance(0.7) else self._instances.unparsable
            return self._registration(name, invent(name))
        request = self.register(name)
        assert request.body is not None
        if self._chance(0.5):
            return replace(request, body=request.body[: len(request.body) // 2])
        return replace(request, headers={"Content-Type": "text/plain"})

    def heartbeat(self, name: Name) -> Request:
        query = self._some(
            status=self._status(),
            overriddenstatus=self._status(),
            lastDirtyTimestamp=self._timestamp(),
        )
        return Request("PUT", name.path, query)

    def cancel(self, name: Name) -> Request:
        return Request("DELETE", name.path)

    def override(self, name: Name) -> Request:
        value = "resting" if self._chance(0.1) else self._status()
        query = self._some(value=value, lastDirtyTimestamp=self._timestamp())
        return Request("PUT", f"{name.path}/status", query)

    def remove_override(self, name: Name) -> Request:
        return replace(self.override(name), method="DELETE")

    def update_metadata(self, name: Name) -> Request:
        return Request("PUT", f"{name.path}/metadata", self._instances.metadata())

    def batch(self, _name: Name) -> Request:
        names = self._random.sample(NAMES, self._random.randrange(5))
        body = render({"replicationList": [self._batch_item(name) for name in names]}, JSON)
        headers = {"Content-Type": JSON, "Accept": JSON}
        return Request("POST", "peerreplication/batch", headers=headers, body=body)

    def get_instance(self, name: Name) -> Request:
        return Request("GET", self._random.choice([name.path, f"instances/{quote(name.id)}"]))

    def get_application(self, name: Name) -> Request:
        return Request("GET", f"apps/{quote(name.app)}")

    def get_listing(self, _name: Name) -> Request:
        query = {"regions": ""} if self._chance(0.2) else {}
        headers = {"Accept-Encoding": "gzip"} if self._chance(0.5) else {}
        return Request("GET", self._random.choice(["apps", "apps/delta"]), query, headers)

    def get_vip(self, _name: Name) -> Request:
        route = self._random.choice(["vips", "svips"])
        return Request("GET", f"{route}/{quote(self._random.choice([*VIPS, 'nobody']))}")

    def stray(self, name: Name) -> Request:
        requests = [
            Request("GET", "nowhere"),
            Request("GET", f"{name.path}/nowhere"),
            Request("DELETE", "apps"),
            Request("PUT", f"apps/{quote(name.app)}"),
            Request("POST", name.path),
            Request("GET", f"{name.path}/status"),
            Request("GET", "peerreplication/batch"),
            Request("PUT", "asg/shop-v001/status", {"value": "DISABLED"}),
        ]
        return self._random.choice(requests)

    def _registration(self, name: Name, record: Document) -> Request:
        media_type = self._random.choice([JSON, XML])
        headers = {"Content-Type": media_type + self._random.choice(["", "; charset=UTF-8"])}
        body = render({"instance": record}, media_type)
        return Request("POST", f"apps/{quote(name.app)}", headers=headers, body=body)

    def _batch_item(self, name: Name) -> Document:
        action = self._random.choice(ACTIONS)
        item = {"action": action, "appName": name.app, "id": name.id}
        if action == "Cancel":
            return item
        state = {"status": self._status(), "lastDirtyTimestamp": self._timestamp()}
        if action == "Register":
            invent = self._instances.invalid if self._chance(0.2) else self._instances.valid
            state["instanceInfo"] = invent(name)
        return item | state | self._some(overriddenStatus=self._status())

    def _headers(self) -> dict[str, str]:
        accept = self._random.choice([JSON, JSON, JSON, XML, "*/*", None])
        return ({"Accept": accept} if accept else {}) | (REPLICATED if self._chance(0.3) else {})

    def _status(self) -> str:
        return self._random.choice(STATUSES)

    def _timestamp(self) -> int:
        return self._random.choice(DIRTY_TIMESTAMPS)

    def _some(self, **parameters: object) -> Document:
        return {name: value for name, value in parameters.items() if self._chance(0.8)}

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability
