"""Runs several requests as one, where the model allows it."""

from collections.abc import Iterator

import numpy as np

from .._engine import Engine
from .._errors import Error
from .protocol import Arrays


def most_rows(engine: Engine, limit: int) -> int:
    """1 unless the first axis of every input and output is the same dynamic one."""
    firsts = [port.axes[0] if port.axes else None for port in engine.inputs + engine.outputs]
    names = {axis.name if axis and axis.min != axis.max else "" for axis in firsts}
    return min(firsts[0].max or limit, limit) if firsts[0] and len(names) == 1 and "" not in names else 1


def rows_of(request: Arrays) -> int | None:
    counts = {array.shape[0] if array.ndim else None for array in request.values()}
    return counts.pop() if len(counts) == 1 else None


def groups_of(requests: list[Arrays], limit: int) -> Iterator[list[int]]:
    """Those whose other extents are equal, up to `limit` rows at a time."""
    groups: dict[object, tuple[list[int], int]] = {}
    for number, request in enumerate(requests):
        rows = rows_of(request)
        if not rows or rows >= limit:
            yield [number]
            continue
        key = tuple(sorted((name, array.shape[1:]) for name, array in request.items()))
        members, total = groups.get(key, ([], 0))
        if total + rows > limit:
            yield members
            members, total = [], 0
        groups[key] = [*members, number], total + rows
    yield from (members for members, _ in groups.values())


def run_together(engine: Engine, requests: list[Arrays]) -> list[Arrays | Error]:
    """A bad request fails alone."""
    try:
        if len(requests) == 1:
            return [engine.run(requests[0])]
        results = engine.run(
            {name: np.concatenate([each[name] for each in requests]) for name in requests[0]}
        )
    except Error as error:
        return [error] if len(requests) == 1 else [run_together(engine, [each])[0] for each in requests]
    ends = np.cumsum([rows_of(each) or 0 for each in requests])
    return [
        {name: array[start:end] for name, array in results.items()}
        for start, end in zip([0, *ends], ends, strict=False)
    ]


def run_all(engine: Engine, requests: list[Arrays], limit: int) -> list[Arrays | Error]:
    answers: dict[int, Arrays | Error] = {}
    for group in groups_of(requests, most_rows(engine, limit)):
        answers |= zip(group, run_together(engine, [requests[number] for number in group]), strict=True)
    return [answers[number] for number in range(len(requests))]
