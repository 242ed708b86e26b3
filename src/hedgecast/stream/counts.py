"""What a stream has done so far."""

from dataclasses import dataclass


@dataclass(slots=True)
class Counts:
    """What a stream has done so far.

    Attributes
    ----------
    issued, n_open, expired : int
        The forecasts issued, those that are open now, and those that closed without an outcome.
    voided : int
        Those that a ledger was told would get no outcome.
    dropped : int
        Those, the hidden ones, those set aside, and the expired ones from which nothing was learned.
    most_open, sum_open : int
        The largest number that were open when one was issued, and the sum of those numbers.
    hidden : int
        Those whose action hid their outcome. They close as they are issued.
    set_aside : int
        Those that closed with an outcome, or with silence for one, which it was not fair to learn.
    """

    issued: int = 0
    n_open: int = 0
    expired: int = 0
    voided: int = 0
    dropped: int = 0
    most_open: int = 0
    sum_open: int = 0
    hidden: int = 0
    set_aside: int = 0

    @property
    def resolved(self) -> int:
        """The forecasts that have been learned from."""
        return self.issued - self.n_open - self.dropped

    def add_void(self, forecasts: int) -> None:
        """This many were issued, of which nothing else is known."""
        self.issued += forecasts
        self.voided += forecasts
        self.dropped += forecasts
