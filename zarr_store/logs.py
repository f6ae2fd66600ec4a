"""Filter another library's log while it works for embercube, and at no other time."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

_changing = threading.Lock()


@contextmanager
def filtered_logs(names: Sequence[str], keep: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    """Pass the records that this thread sends to some loggers through `keep`, which may change them."""
    loggers, thread = [logging.getLogger(name) for name in names], threading.get_ident()

    def own(record: logging.LogRecord) -> bool:
        return threading.get_ident() != thread or keep(record)

    # New lists: a thread that is going through one would skip a filter if it changed.
    with _changing:
        for logger in loggers:
            logger.filters = [*logger.filters, own]
    try:
        yield
    finally:
        with _changing:
            for logger in loggers:
                logger.filters = [other for other in logger.filters if other is not own]
