"""Random fields for requests: mostly plausible, so that requests get past the first checks."""

from random import Random

from harness.logins import digest
from wire.codes import Error, Op
from wire.replies import Body, Reply
from wire.requests import ALL_PERMISSIONS, OPEN_ACL, Acl, Request

LOGINS = ["alice:apple", "bob:pear", "alice:wrong", "carol:with:colons", "nopassword", "zoë:ü"]

BUILT_IN_PATHS = ["/", "/zookeeper", "/zookeeper/config", "/zookeeper/quota"]

# Few names, so that requests collide.
NAMES = ["a", "b", "c", "ab"]
MAX_DEPTH = 4

# The last six lie just outside the ranges of characters that a path may not hold.
ODD_NAMES = ["...", ".a", "a.", "a b", "日本", "n" * 300, "zookeeper", "0000000001"]
ODD_NAMES += [" ", "~", "\xa0", "\ud7ff", "\uf900", "\uffef"]
INVALID_NAMES = ["", ".", "..", "a/", "/a", "./a", "../a", "a\0b", "\x01", "\x1f", "\x7f", "\x9f"]
INVALID_NAMES += ["\ue000", "\uf8ff", "\ufff0", "\uffff", "\U0001f40e", "not-utf8-\udcff"]
INVALID_PATHS = ["", "a", "a/b", " ", " /", "//", "\0"]

IDENTITIES = [
    *[("world", "anyone")] * 4,
    *(("digest", digest(login)) for login in LOGINS),
    *(("digest", id) for id in ["alice:x", ":hash", "alice:hash:"]),
    *(("ip", id) for id in ["127.0.0.1", "127.0.0.0/8", "127.0.0.2/31", "0.0.0.0/0", "10.0.0.1"]),
    *(("ip", id) for id in ["127.0.0.0/31", "::1", "::/0", "2001:db8::/32"]),
]
INVALID_IDENTITIES = [
    *(("world", id) for id in ["", "someone"]),
    *(("digest", id) for id in ["", "alice", "alice:", "a:b:c"]),
    *(("ip", id) for id in ["", "host", "1.2.3", "1.2.3.256", "1.2.3.4/33", "1.2.3.4/", "::/129"]),
    *((scheme, "anyone") for scheme in ["", "World", "unknown", "x509", "super"]),
    ("sasl", "a@b@c"),
]


class Values:
    """Learns from replies roughly which nodes exist. A stale guess is just another test."""

    def __init__(self, random: Random) -> None:
        self.last_zxid = 0
        self._random = random
        self._versions: dict[str, tuple[int, int]] = {}

    def chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def existing_path(self) -> str:
        if not self._versions or self.chance(0.04):
            return self._random.choice(BUILT_IN_PATHS)
        return self._random.choice(list(self._versions))

    def child_path(self) -> str:
        parent = self.existing_path()
        if parent == "/" or parent.count("/") >= MAX_DEPTH or self.chance(0.15):
            parent = ""
        if self.chance(0.05):
            return f"{parent}/{self._random.choice(ODD_NAMES + INVALID_NAMES)}"
        if self.chance(0.04):
            parent += "/missing"
        return f"{parent}/{self._random.choice(NAMES)}"

    def path(self, existing: float = 0.8) -> str:
        if self.chance(0.01):
            return self._random.choice(INVALID_PATHS)
        return self.existing_path() if self.chance(existing) else self.child_path()

    def nullable_path(self, existing: float = 0.8) -> str | None:
        return None if self.chance(0.002) else self.path(existing)

    def data(self) -> bytes | None:
        if self.chance(0.001):
            return self._random.randbytes(70_000)
        some_bytes = self._random.randbytes(self._random.randint(1, 12))
        return self._random.choice([None, b"", b"same", some_bytes, some_bytes])

    def version(self, path: str | None, *, of_acl: bool = False) -> int:
        if self.chance(0.12):
            return self._random.choice([0, 1, 2, -2, 2**31 - 1])
        if self.chance(0.5):
            return -1
        version, aversion = self._versions.get(path or "", (0, 0))
        return aversion if of_acl else version

    def acl(self, *, may_use_auth: bool) -> list[Acl] | None:
        if self.chance(0.65):
            return OPEN_ACL
        if self.chance(0.03):
            return self._random.choice([None, []])
        entries = [self._acl_entry(may_use_auth) for _ in range(self._random.randint(1, 4))]
        if self.chance(0.2):
            entries.append(self._random.choice(entries))
        return entries

    def learn(self, request: Request, reply: Reply) -> None:
        self.last_zxid = max(self.last_zxid, reply.zxid)
        self._learn(request, reply.error, reply.body)
        operations = request.fields.get("operations", ())
        for operation, result in zip(operations, reply.body.get("results", ()), strict=False):
            if "code" not in result.body:
                self._learn(operation, result.error, result.body)

    def _learn(self, request: Request, error: int, body: Body) -> None:
        path = body.get("path") or request.fields.get("path") or ""
        if error == Error.NO_NODE or (error == Error.OK and request.op == Op.DELETE):
            self._versions.pop(path, None)
        elif path and "stat" in body:
            self._versions[path] = (body["stat"].version, body["stat"].aversion)
        elif error == Error.OK and "flags" in request.fields:
            self._versions[path] = (0, 0)

    def _acl_entry(self, may_use_auth: bool) -> Acl:
        permissions = self._random.choice([ALL_PERMISSIONS, 1, self._random.randrange(64)])
        if may_use_auth and self.chance(0.12):
            return Acl(permissions, "auth", self._random.choice(["", "ignored"]))
        identities = INVALID_IDENTITIES if self.chance(0.05) else IDENTITIES
        return Acl(permissions, *self._random.choice(identities))
