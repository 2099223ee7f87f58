"""Eureka's REST API, as the tests call it."""

import gzip
import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import quote, urlencode

from eureka import documents
from eureka.documents import JSON, Document
from harness.server import HOST
from harness.waiting import PATIENCE_SECONDS

# A server applies such a write without passing it on.
REPLICATED = {"x-netflix-discovery-replication": "true"}
OWN_DATA_CENTER = {
    "@class": "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo",
    "name": "MyOwn",
}


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: Mapping[str, object] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    body: str | None = None
    prefix: str = "/eureka/"

    @property
    def target(self) -> str:
        return self.prefix + self.path + (f"?{urlencode(self.query)}" if self.query else "")


class Reply(NamedTuple):
    status: int
    media_type: str
    gzipped: bool
    text: str

    def document(self) -> Document:
        return documents.parse(self.text, self.media_type)


def instance(app: str, instance_id: str, **fields: object) -> Document:
    """The least that a server accepts, plus `fields`."""
    address = {"hostName": HOST, "ipAddr": HOST, "dataCenterInfo": OWN_DATA_CENTER}
    return {"app": app, "instanceId": instance_id, **address, **fields}


def path_of(record: Document) -> str:
    return f"apps/{quote(record['app'])}/{quote(record['instanceId'])}"


class Api:
    def __init__(self, port: int) -> None:
        self.port = port

    def send(self, request: Request) -> Reply:
        body = None if request.body is None else request.body.encode()
        with closing(HTTPConnection(HOST, self.port, PATIENCE_SECONDS)) as connection:
            connection.request(request.method, request.target, body, request.headers)
            response = connection.getresponse()
            content = response.read()
        media_type = response.getheader("Content-Type", "").partition(";")[0]
        gzipped = response.getheader("Content-Encoding") == "gzip"
        text = (gzip.decompress(content) if gzipped else content).decode()
        return Reply(response.status, media_type, gzipped, text)

    def get(self, path: str, accept: str = JSON) -> Reply:
        return self.send(Request("GET", path, headers={"Accept": accept}))

    def find(self, record: Document) -> Document:
        """The server's copy of an instance, or an empty document."""
        reply = self.get(path_of(record))
        assert reply.status in (200, 404), reply
        return reply.document()["instance"] if reply.status == 200 else {}

    def register(self, record: Document, replicated: bool = False) -> None:
        headers = {"Content-Type": JSON, **(REPLICATED if replicated else {})}
        body = json.dumps({"instance": record})
        self._expect(204, Request("POST", f"apps/{record['app']}", headers=headers, body=body))

    def renew(self, record: Document) -> None:
        self._expect(200, Request("PUT", path_of(record)))

    def cancel(self, record: Document) -> None:
        self._expect(200, Request("DELETE", path_of(record)))

    def override(self, record: Document, status: str) -> None:
        self._expect(200, Request("PUT", f"{path_of(record)}/status", {"value": status}))

    def remove_override(self, record: Document) -> None:
        self._expect(200, Request("DELETE", f"{path_of(record)}/status", {"value": "UP"}))

    def update_metadata(self, record: Document, **metadata: str) -> None:
        self._expect(200, Request("PUT", f"{path_of(record)}/metadata", metadata))

    def _expect(self, status: int, request: Request) -> None:
        reply = self.send(request)
        assert reply.status == status, f"{request} got {reply}"
