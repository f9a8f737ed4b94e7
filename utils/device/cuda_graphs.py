"""Replaying a fixed-shape step as one CUDA graph. These models are small, so launches cost more than arithmetic."""

from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_CALLS = 4


class Replayed:
    """Runs `step` as it is a few times, then captures it. Every call, the first ones too, is one real step."""

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self._step, self._calls = step, 0
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self._inputs: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> Tensor:
        if not self._inputs:
            self._inputs = [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]
        for held, tensor in zip(self._inputs, inputs, strict=True):
            held.copy_(tensor)
        self._calls += 1
        if self._calls <= _WARM_UP_CALLS:
            # Capture requires that lazy set-up (workspaces, optimiser state) has happened on a side stream.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                output = self._step(*self._inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            return output.clone()
        if self._calls == _WARM_UP_CALLS + 1:
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._output = self._step(*self._inputs)
        self._graph.replay()
        return self._output.clone()
