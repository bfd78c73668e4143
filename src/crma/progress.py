"""What a run says while it works: a bar on a terminal, plain lines elsewhere, all on stderr."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

LINE_EVERY = 10.0  # seconds between plain lines


def printable(text: str) -> str:
    """Return text with its control characters escaped, since file names may hold any."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


class Reporter:
    """A quiet reporter shows no progress, but still gives notes: they concern the user's data."""

    def __init__(self, quiet: bool = False, mute: bool = False) -> None:
        self.quiet = quiet or mute
        self.console = Console(stderr=True, quiet=mute, markup=False, highlight=False, emoji=False)
        self._printed_notes: set[str] = set()
        self._collected: dict[str, None] = {}
        self._last_line = time.monotonic()

    def info(self, text: str) -> None:
        if not self.quiet:
            self.console.print(printable(text), soft_wrap=True)

    def info_throttled(self, text: str) -> None:
        """Print a line of progress, unless one was printed in the last `LINE_EVERY` seconds."""
        if time.monotonic() - self._last_line >= LINE_EVERY:
            self._last_line = time.monotonic()
            self.info(text)

    def collect_notes(self) -> Collection[str]:
        """Return a collection that gathers all later notes, even those not printed again."""
        self._collected = {}
        return self._collected

    def note(self, *notes: str) -> None:
        """Print each note once, however many runs share this reporter."""
        for text in notes:
            self._collected[text] = None
            if text not in self._printed_notes:
                self._printed_notes.add(text)
                self.console.print(printable(f"Note: {text}"), style="yellow", soft_wrap=True)

    @contextmanager
    def task(
        self, title: str, total: int, done: int = 0, *, counts: bool = True
    ) -> Iterator[Callable[[int], None]]:
        """Track a piece of work. Call the yielded function with each amount that is done.

        With `counts=False`, a percentage is shown in place of the amounts.
        """
        live = self.console.is_interactive and not self.quiet
        bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn() if counts else TaskProgressColumn(),
            TimeRemainingColumn(),
            "left",
            console=self.console,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=15,
        )
        key = bar.add_task(printable(title), total=total, completed=done)
        (task,) = bar.tasks
        start = time.monotonic()

        def advance(amount: int) -> None:
            bar.advance(key, amount)
            if not live and time.monotonic() - start >= LINE_EVERY and task.time_remaining:
                left, count = duration(task.time_remaining), f"{task.completed:,.0f} of {total:,}"
                share = count if counts else f"{task.percentage:.0f}%"
                self.info_throttled(f"{title}: {share}, about {left} left")

        with bar if live else nullcontext():
            yield advance
