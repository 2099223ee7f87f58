"""Every way in which Paddock answers differently from the real server, on purpose.

`as_paddock_would` rewrites the real server's reply for these:

- Bad input gets 400 rather than 500, and an invalid registration in a batch 400 rather than 200.
- XML shows an instance's true status, where Eureka may show OUT_OF_SERVICE and UNKNOWN as DOWN.
- XML element names also escape `:` and all that is not ASCII.
- appGroupName is upper-cased from XML too, as it is from JSON and so on every peer.

`blur` drops from both sides what these affect:

- A status or override that a heartbeat changes shows in the delta, as MODIFIED.
- serviceUpTimestamp is set however an instance comes up, by a heartbeat or an override's end too.

These are not compared:

- An error's body is its cause in plain text, or empty, rather than Spring's error page.
- lastRenewalTimestamp is the time of the last renewal, not a lease's length after it.
- The delta's version starts from the clock, and rises with each change.

The real server runs without its caches, which removes this one:

- A write shows in the next read.

The workload stays clear of these:

- Leases end on time, and self-preservation guards against mass loss only.
- An override belongs to an application and an id, not to the id alone.
- `X-Eureka-Accept: compact` gets the full form, and an Accept of neither JSON nor XML gets XML.
- A batch and its reply are always JSON. An unparsable item fails alone, not with the whole batch.
- A 409 in a batch shows the instance as it was then, not as later items left it.
- No registration can make a listing unparsable: an empty metadata key is refused, and a control
  character becomes U+FFFD in XML.
- Some input that Eureka refuses is accepted: a bare or empty port, a data centre with any class or
  none, an unknown field that holds an object, and `%2F` in an id.
- Some that Eureka guesses at is refused: a port that is no number, metadata that holds an object
  or a list, and a required element or a metadata key that XML repeats.
- A status in a JSON body may be in lower case, as in XML. An empty lastDirtyTimestamp is absent.
- OPTIONS gives the methods that a route takes, without HEAD and OPTIONS, and no body.
- /eureka/status has its own general statistics, and answers in JSON too.
"""

import json
import re

from eureka.api import Api, Reply, Request
from eureka.documents import XML, Document, escape_in_name


def is_error(reply: Reply) -> bool:
    """A 409 is none: it carries the instance that won."""
    return reply.status >= 400 and reply.status != 409


def as_paddock_would(reply: Reply, request: Request, real: Api) -> Reply:
    if is_error(reply):
        return reply._replace(status=400) if reply.status == 500 else reply
    text = re.sub(r'(?:(?<=<appGroupName>)|(?<="appGroupName":"))\w+', _upper_case, reply.text)
    if reply.media_type == XML:
        text = re.sub(r"<[^ >]+", _escape_more, text)
    if text.startswith("<instance>"):
        status = real.get(request.path).document()["instance"]["status"]
        text = text.replace("<status>DOWN<", f"<status>{status}<", 1)
    if request.path.startswith("peerreplication/") and request.body:
        text = _refuse_invalid_items(request.body, text)
    return reply._replace(text=text)


def blur(record: Document) -> None:
    # A heartbeat changes nothing but through an override.
    override = record.get("overriddenStatus") or record["overriddenstatus"]
    if override != "UNKNOWN" and record["actionType"] == "MODIFIED":
        record["actionType"] = "ADDED"
    del record["leaseInfo"]["serviceUpTimestamp"]


def _refuse_invalid_items(batch: str, answer: str) -> str:
    verdicts = json.loads(answer)["responseList"]
    for item, verdict in zip(json.loads(batch)["replicationList"], verdicts, strict=True):
        if record := item.get("instanceInfo"):
            is_whole = all(record[field] for field in ("hostName", "ipAddr", "dataCenterInfo"))
            if not is_whole or record["app"].upper() != item["appName"]:
                verdict["statusCode"] = 400
    return json.dumps({"responseList": verdicts})


def _upper_case(name: re.Match[str]) -> str:
    return name[0].upper()


def _escape_more(tag: re.Match[str]) -> str:
    return re.sub(r":|[^\x00-\x7f]", lambda match: escape_in_name(match[0]), tag[0])
