"""The objects that a ledger keeps whole: its forecaster, and its monitors."""

from typing import Any

from hedgecast.ledger.store import Database
from hedgecast.measure.monitor import Monitor
from hedgecast.online.forecaster import Forecaster
from hedgecast.saving import dumps, loads

KINDS = {"forecaster": Forecaster, "before": Monitor, "after": Monitor}


class State:
    """The saved objects, decoded again only when another writer has changed them.

    Attributes
    ----------
    forecaster : Forecaster
    before, after : Monitor
        Of the scores, and of the issued forecasts.
    dated : bool or None
        Whether forecasts come with their own times. It is None until the first one settles that.
    """

    forecaster: Forecaster
    before: Monitor
    after: Monitor

    def __init__(self) -> None:
        self.dated: bool | None = None
        self._texts: dict[str, str] = {}
        self._encoded: dict[str, Any] = {}  # Each monitor as it was last encoded, with its rows then.

    def read(self, database: Database) -> None:
        """Catch up with the file."""
        texts = database.state_texts()
        for name, kind in KINDS.items():
            if name not in self._texts or texts.get(name) != self._texts[name]:
                found = loads(texts.get(name, ""), f"the state in {database.path}")
                if not isinstance(found, kind):
                    raise database.damaged(f"its {name} is something else")
                setattr(self, name, found)
        self.dated = texts["dated"] == "true" if "dated" in texts else None
        self._texts = texts

    def write(self, database: Database) -> None:
        """Write whatever has changed."""
        texts = self._texts | {"forecaster": dumps(self.forecaster)}
        for name, monitor in (("before", self.before), ("after", self.after)):
            # A monitor changes only when it sees rows, and with many groups it is large.
            if self._encoded.get(name) != (monitor, monitor.rows):
                texts[name] = dumps(monitor)
                self._encoded[name] = monitor, monitor.rows
        if self.dated is not None:
            texts["dated"] = "true" if self.dated else "false"
        database.put_state({name: text for name, text in texts.items() if text != self._texts.get(name)})
        self._texts = texts
