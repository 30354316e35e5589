"""How a run tells a front what it is doing."""

from collections.abc import Callable

#: Told what is happening, with the steps done and their total where it is known.
Progress = Callable[[str, int, int | None], None]


def no_progress(activity: str, done: int, total: int | None) -> None:
    """For a run that nobody watches."""
