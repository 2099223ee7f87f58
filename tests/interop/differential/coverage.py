"""What a run reached. Two servers that refuse everything would agree too."""

from collections.abc import Iterable, Sequence

from wire.codes import Error, Event, Mode, Op
from wire.replies import Notification, Reply
from wire.requests import Request

_NEVER_SUCCEED = {Op.CHECK, Op.RECONFIG}
_MULTI_RESULTS = [Op.CREATE, Op.CREATE2, Op.DELETE, Op.SET_DATA, Op.CHECK]
_MULTI_READ_RESULTS = [Op.GET_DATA, Op.GET_CHILDREN]

Goal = tuple[str, str]

GOALS: set[Goal] = {
    *(("answered", op.name) for op in Op),
    *(("succeeded", op.name) for op in Op if op not in _NEVER_SUCCEED),
    *(("error", error.name) for error in Error),
    *(("created", mode.name) for mode in Mode),
    *(("event", event.name) for event in Event),
    *(("catch-up event", event.name) for event in Event),
    *(("in a multi", op.name) for op in _MULTI_RESULTS + _MULTI_READ_RESULTS),
}


class Coverage:
    def __init__(self) -> None:
        self._reached: set[Goal] = set()

    def record(self, requests: Sequence[Request], transcript: Iterable[object]) -> None:
        unanswered = iter(requests)
        for message in transcript:
            if isinstance(message, Notification):
                self._reach("catch-up event" if message.zxid == -1 else "event", message.event)
            elif isinstance(message, Reply):
                self._record_reply(next(unanswered), message)

    def missed(self) -> list[Goal]:
        return sorted(GOALS - self._reached)

    def _record_reply(self, request: Request, reply: Reply) -> None:
        self._reach("answered", request.op)
        self._reach("error", reply.error)
        if reply.error == Error.OK:
            self._reach("succeeded", request.op)
            if "flags" in request.fields:
                self._reach("created", request.fields["flags"])
        for result in reply.body.get("results", ()):
            self._reach("in a multi", result.op)
            self._reach("error", result.error)

    def _reach(self, kind: str, code: int) -> None:
        self._reached.add((kind, repr(code)))
