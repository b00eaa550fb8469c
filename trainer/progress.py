"""Progress bars and notes, on standard error so that results can be piped."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from os import cpu_count

from rich.console import Console
from rich.progress import track as rich_track

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def note(text: str) -> None:
    console.print(text)


def track[Item](items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    return rich_track(items, label, total, console=console, transient=True, disable=not console.is_terminal)


def streamed[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], label: str, total: int | None = None
) -> Iterator[Result]:
    """`map` on every core, in order, holding only a few of the `items` at a time."""
    workers, pending = cpu_count() or 1, iter(track(items, label, total))
    with ThreadPoolExecutor(workers) as pool:
        running = [pool.submit(work, item) for item in islice(pending, 2 * workers)]
        while running:
            yield running.pop(0).result()
            running += [pool.submit(work, item) for item in islice(pending, 1)]


def threaded[Item, Result](work: Callable[[Item], Result], items: Iterable[Item], label: str) -> list[Result]:
    return list(streamed(work, items, label))
