"""Strongly connected components, without recursion."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def components(starts: Iterable[T], successors: Callable[[T], Iterable[T]]) -> list[list[T]]:
    """Tarjan's algorithm. A component comes after every one that it reaches."""
    result: list[list[T]] = []
    low: dict[T, int] = {}
    done: set[T] = set()
    stack: list[T] = []
    frames: list[tuple[T, int, Iterator[T]]] = []

    def enter(vertex: T) -> None:
        low[vertex] = len(stack)
        frames.append((vertex, len(stack), iter(successors(vertex))))
        stack.append(vertex)

    for start in starts:
        if start not in low:
            enter(start)
        while frames:
            vertex, place, following = frames[-1]
            for other in following:
                if other not in low:
                    enter(other)
                    break
                if other not in done:
                    low[vertex] = min(low[vertex], low[other])
            else:
                frames.pop()
                if low[vertex] == place:
                    result.append(stack[place:])
                    done.update(stack[place:])
                    del stack[place:]
                else:
                    low[frames[-1][0]] = min(low[frames[-1][0]], low[vertex])
    return result
