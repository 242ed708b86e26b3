"""The `hedgecast` program."""

import signal
import sys
import traceback
from typing import Any

CRASHED = 3  # Python's own code for that is 1, which here means that a check has failed.


def main() -> None:
    """Run a command. Ctrl-C and SIGTERM end it quietly, once it has cleared its scratch files away."""
    received: list[int] = []

    def stop(number: int, frame: Any) -> None:
        if not received:
            received.append(number)
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    try:
        from hedgecast import cli  # This takes half a second, in which a signal may come too.

        cli.main()
    except BaseException as error:
        # A library that is interrupted may raise an error of its own.
        if received:
            sys.exit(128 + received[0])
        if not isinstance(error, Exception):
            raise
        traceback.print_exc()
        sys.exit(CRASHED)


if __name__ == "__main__":
    main()
