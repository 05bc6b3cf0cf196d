"""Runs several requests as one, where the model allows it."""

from collections.abc import Iterator

import numpy as np

from .._engine import Engine
from .._errors import Error
from .protocol import Arrays

DEFAULT_BATCH_SIZE = 32


def most_rows(engine: Engine, max_batch_size: int | None) -> int:
    """How many rows may run together. 1 means that each request runs alone.

    That needs the compiler's proof that rows do not affect each other, or else the user's word for it in the
    form of a `max_batch_size`, and one dynamic axis at the start of every input and output.
    """
    firsts = [port.axes[0] if port.axes else None for port in engine.inputs + engine.outputs]
    names = {axis.name if axis and axis.min != axis.max else "" for axis in firsts}
    is_requested = max_batch_size is not None and len(names) == 1 and "" not in names
    if engine.states or not engine.inputs or not (is_requested or engine.rows_are_independent):
        return 1
    limits = [port.axes[0].max for port in engine.inputs]
    return min([max_batch_size or DEFAULT_BATCH_SIZE, *(limit for limit in limits if limit is not None)])


def rows_of(request: Arrays) -> int | None:
    counts = {array.shape[0] if array.ndim else None for array in request.values()}
    return counts.pop() if len(counts) == 1 else None


def groups_of(requests: list[Arrays], least: int, limit: int) -> Iterator[list[int]]:
    """Those whose other extents are equal, up to `limit` rows at a time.

    One with fewer than `least` rows stays alone, so that it is refused whatever else has come.
    """
    groups: dict[object, tuple[list[int], int]] = {}
    for number, request in enumerate(requests):
        rows = rows_of(request)
        if not rows or not least <= rows < limit:
            yield [number]
            continue
        key = tuple(sorted((name, array.shape[1:]) for name, array in request.items()))
        members, total = groups.get(key, ([], 0))
        if total + rows > limit:
            yield members
            members, total = [], 0
        groups[key] = [*members, number], total + rows
    yield from (members for members, _ in groups.values())


def run_alone(engine: Engine, request: Arrays) -> Arrays | Error:
    try:
        return (engine.context() if engine.states else engine).run(request)
    except Error as error:
        return error


def run_together(engine: Engine, requests: list[Arrays]) -> list[Arrays | Error]:
    """A bad request fails alone."""
    # An input with a default has no rows.
    if len(requests) > 1 and set(requests[0]) <= {port.name for port in engine.inputs}:
        joined = {name: np.concatenate([each[name] for each in requests]) for name in requests[0]}
        results = run_alone(engine, joined)
        ends = np.cumsum([rows_of(each) or 0 for each in requests])
        if not isinstance(results, Error) and rows_of(results) == ends[-1]:
            return [
                {name: array[start:end] for name, array in results.items()}
                for start, end in zip([0, *ends], ends, strict=False)
            ]
    return [run_alone(engine, each) for each in requests]


def run_all(engine: Engine, requests: list[Arrays], limit: int) -> list[Arrays | Error]:
    """`limit` is from most_rows()."""
    least = max((port.axes[0].min for port in engine.inputs if port.axes), default=0)
    answers: dict[int, Arrays | Error] = {}
    for group in groups_of(requests, least, limit):
        answers |= zip(group, run_together(engine, [requests[number] for number in group]), strict=True)
    return [answers[number] for number in range(len(requests))]
