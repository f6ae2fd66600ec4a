"""Progress bars on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(label: str, total: int | None, shown: bool) -> Iterator[Callable[[], None]]:
    """Yield a function that counts one finished task. Outside a terminal the bar prints once, at its end."""
    if not shown:
        yield lambda: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description:<24}", markup=False),
        progress.BarColumn(30),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    console = Console(stderr=True, force_jupyter=False)
    with progress.Progress(*columns, console=console, refresh_per_second=4, redirect_stdout=False) as bars:
        task = bars.add_task(label, total=total)
        yield lambda: bars.advance(task)
