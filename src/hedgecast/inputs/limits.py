"""The stated limits. Each is far above ordinary use, and is checked before the work that it bounds."""

from hedgecast.inputs.errors import InputError

BINS = 1_000_000
BINS_BY_UNIT = 1_000  # With clusters or times.
DAYS = 60_000
HOURS = 2_000_000  # Different ones, in a column of dates that are not in the ISO spelling.
GRID = 10_000
CELLS = 1_000
CLASSES = 10_000
STREAM_CLASSES = 1_000
SQL_CLASSES = 100
SIMPLEX_NUMBERS = 1_000_000  # Grid points times classes.
DEPTH = 1_000
ACTIONS = 1_000
LIMITED_ACTIONS = 100
GAME_ACTIONS = 50
GROUPS = 10_000
SERIES = 5_000_000
LEVELS = 200
FEATURES = 1_000
HEAD_FEATURES = 5_000  # Features and groups, times classes or levels.
MODELS = 100
ATTRIBUTES = 32
OPEN_FORECASTS = 2_000_000
TRIALS = 10**15  # A float counts exactly up to here.
STATE_NUMBERS = 50_000_000
CELLS_IN_MEMORY = 200_000_000
MODEL_FILE_BYTES = 1 << 30


def within(count: int, limit: int, what: str, cure: str) -> None:
    """Refuse a count of `what` above its limit, and name the `cure`."""
    if count > limit:
        raise InputError(f"{count:,} {what} are more than the limit of {limit:,}: {cure}")
