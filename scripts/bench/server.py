"""Something to aim load at."""

from dataclasses import dataclass, field

from bench.program import Program


@dataclass(eq=False)
class Server:
    name: str
    address: str
    """As `paddock bench --server` takes it."""
    programs: list[Program] = field(default_factory=list)
    """One for each member, or none if somebody else started it."""

    @property
    def program(self) -> Program:
        (only,) = self.programs
        return only

    @property
    def is_paddock(self) -> bool:
        return self.name == "Paddock"
