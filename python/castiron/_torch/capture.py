"""What a CUDA graph must know of the plans that were captured in it."""

import weakref
from collections.abc import Callable

import torch


def check_replays(check: Callable[[], None]) -> None:
    """Makes the graph that is being captured call `check` before each replay, and so keeps that alive.

    Only its last step, capture_end(), tells which graph it is, so that is wrapped for the one call.
    """
    capture_end = torch.cuda.CUDAGraph.capture_end

    def end_and_adopt(graph: torch.cuda.CUDAGraph) -> None:
        torch.cuda.CUDAGraph.capture_end = capture_end
        capture_end(graph)
        earlier, reference = vars(graph).get("replay"), weakref.ref(graph)

        def replay() -> None:
            check()
            earlier() if earlier else torch.cuda.CUDAGraph.replay(reference())

        graph.replay = replay

    torch.cuda.CUDAGraph.capture_end = end_and_adopt
