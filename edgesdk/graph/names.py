"""Unique names."""

from collections import Counter
from collections.abc import Iterable


class Names:
    """Hands out names that nothing else has."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._repeats: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._taken)

    def new(self, wanted: str) -> str:
        """`wanted` if it is free, else `wanted#2`, `wanted#3` and so on."""
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}#{self._repeats[wanted] + 1}"
        self._taken.add(name)
        return name
