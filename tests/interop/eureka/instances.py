"""Random registrations, drawn from few enough names that requests meet each other's instances."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple
from urllib.parse import quote

from eureka.api import OWN_DATA_CENTER, instance
from eureka.documents import Document

STATUSES = ["UP", "UP", "UP", "DOWN", "STARTING", "OUT_OF_SERVICE", "UNKNOWN"]
VIPS = ["shop", "Shop", "cart", "cart.example:80"]
# Few, so that older, equal and newer are all common.
DIRTY_TIMESTAMPS = range(1, 6)

_AMAZON = {"@class": "com.netflix.appinfo.AmazonInfo", "name": "Amazon"}
_TEXTS = ["", "plain", " padded ", "<a href='x'>&amp;\"]]>", "two\r\nlines\t", "\\", "é日本😀"]
_KEYS = ["zone", "management.port", "a_b", "a__b", "a$b", "a/b c", "1st", "-", "a:b", "é😀", "name"]
_PORTS = [
    {"$": 8080, "@enabled": "true"},
    {"$": "8443", "@enabled": "false"},
    {"$": 0, "@enabled": True},
    {"$": 65535},
]
_OPTIONAL_FIELDS: dict[str, Sequence[object]] = {
    "sid": ["na", "unknown", "s1", ""],
    "status": [*STATUSES, *STATUSES, "RESTING"],
    "port": _PORTS,
    "securePort": _PORTS,
    "countryId": [1, 44, "7"],
    # None of these leases can end during a test.
    "leaseInfo": [
        {"renewalIntervalInSecs": 60, "durationInSecs": 3600},
        {"renewalIntervalInSecs": "0", "durationInSecs": "7200", "evictionTimestamp": 5},
        {"renewalIntervalInSecs": -1, "durationInSecs": 0},
    ],
    "appGroupName": ["GROUP", "group", ""],
    "homePageUrl": ["http://127.0.0.1/?a=1&b=2", ""],
    "statusPageUrl": ["http://127.0.0.1/info"],
    "healthCheckUrl": ["http://127.0.0.1/health"],
    "secureHealthCheckUrl": ["https://127.0.0.1/health", ""],
    "vipAddress": [*VIPS, "shop,cart", "shop, cart", ""],
    "secureVipAddress": [*VIPS, "cart,Shop"],
    "isCoordinatingDiscoveryServer": ["true", "false", False],
    "lastUpdatedTimestamp": ["1", 2],
    "actionType": ["ADDED", "MODIFIED", "DELETED"],
    "asgName": ["shop-v001"],
    "unheardOf": ["text", 7],
}
_FLAWS: list[Document] = [
    *({field: None} for field in ("hostName", "ipAddr", "dataCenterInfo")),
    *({field: ""} for field in ("hostName", "ipAddr", "app")),
    {"app": "ANOTHER"},
]


class Name(NamedTuple):
    app: str
    id: str

    @property
    def path(self) -> str:
        return f"apps/{quote(self.app)}/{quote(self.id)}"


NAMES = [
    Name("SHOP", "shop-1"),
    Name("SHOP", "Shop-1"),
    Name("SHOP", "127.0.0.1:shop:8080"),
    Name("SHOP", "status"),
    Name("CART_V2.X", "a b+c%41?#"),
    Name("CART_V2.X", "<&\"'>"),
    Name("CAFÉ", "é日本😀"),
    Name("ALONE", "7"),
]


class Instances:
    def __init__(self, random: Random) -> None:
        self._random = random

    def valid(self, name: Name) -> Document:
        random = self._random
        record = instance(random.choice([name.app, name.app.lower()]), name.id)
        record |= self._identity(name.id)
        for field, values in _OPTIONAL_FIELDS.items():
            if random.random() < 0.6:
                record[field] = None if random.random() < 0.05 else random.choice(values)
        if random.random() < 0.15:
            spelling = random.choice(["overriddenStatus", "overriddenstatus"])
            record[spelling] = random.choice(STATUSES)
        if random.random() < 0.95:
            record["lastDirtyTimestamp"] = random.choice([int, str])(
                random.choice(DIRTY_TIMESTAMPS)
            )
        if random.random() < 0.7:
            record["metadata"] = self.metadata([*_TEXTS, 12, 1.5, True, None])
        return record

    def invalid(self, name: Name) -> Document:
        return self.valid(name) | self._random.choice(_FLAWS)

    def unparsable(self, name: Name) -> Document:
        """The real server rejects these as it reads them."""
        moon = {"dataCenterInfo": OWN_DATA_CENTER | {"name": "Moon"}}
        flaws: list[Document] = [moon, {"app": None}]
        return self.valid(name) | self._random.choice(flaws)

    def metadata(self, values: Sequence[object] = _TEXTS) -> Document:
        keys = self._random.sample(_KEYS, self._random.randrange(4))
        return {key: self._random.choice(values) for key in keys}

    def _identity(self, instance_id: str) -> Document:
        """Each of the ways in which a record can give its id."""
        amazon = _AMAZON | {"metadata": {"instance-id": instance_id, "local_ipv4": "127.0.0.1"}}
        other_class = {"@class": "com.netflix.appinfo.MyDataCenterInfo", "name": "Netflix"}
        ways: list[Document] = [
            {"dataCenterInfo": other_class},
            {"dataCenterInfo": amazon},
            {"dataCenterInfo": amazon, "instanceId": None},
            {"hostName": instance_id, "instanceId": None},
            {"hostName": instance_id, "instanceId": ""},
        ]
        return self._random.choice(ways) if self._random.random() < 0.3 else {}
