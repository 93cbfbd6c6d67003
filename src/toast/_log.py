"""What toast tells the user while it works."""

import logging
import sys
from collections.abc import Iterable

logger = logging.getLogger("toast")
info, warn = logger.info, logger.warning


class _Console(logging.Handler):
    """Prints to standard error, unless the program has set up logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.root.handlers:
            print(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)


logger.addHandler(_Console())
logger.setLevel(logging.INFO)


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names for a message, quoted, with a count of those past the first few."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return (", ".join(quoted[:most]) or "none") + more
