"""A server or an ensemble that takes load, whoever started it."""

from dataclasses import dataclass, field

from bench.program import Program


@dataclass(eq=False)
class Server:
    name: str
    address: str
    """The address as `paddock bench --server` takes it."""
    programs: list[Program] = field(default_factory=list)
    """One process for each member, or none if somebody else started the server."""

    @property
    def program(self) -> Program:
        (only,) = self.programs
        return only

    @property
    def is_paddock(self) -> bool:
        return self.name == "Paddock"
