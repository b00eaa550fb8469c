"""Replays a scene model's forward and backward pass as one CUDA graph.

A training step is several hundred short kernels, so on a GPU their launches cost more than their arithmetic.
The replay is an autograd function of the parameters, so Lightning's optimizer loop, gradient clipping and gradient
accumulation work unchanged. The captured code must have static shapes and must not read a tensor on the host.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from trainer.data.pixels import Batch

# The values that change between steps. A float reaches the graph as a tensor; each other value selects a graph.
StepSettings = dict[str, float | bool | None]
# Maps a batch and its step's settings to the loss and the mean squared error.
StepFunction = Callable[[Batch, dict[str, Any]], tuple[Tensor, Tensor]]


def _list_tensors(batch: Batch) -> list[Tensor]:
    return [*batch.rays.get_tensors().values(), batch.rgb]


class _StepModule(nn.Module):
    """Exposes `step_function` as `forward`, which `functional_call` requires."""

    def __init__(self, model: nn.Module, step_function: StepFunction) -> None:
        super().__init__()
        self.model = model
        self.forward = step_function


class _CapturedStep:
    """One graph, with the static tensors that it reads and writes. `parameters` are those that get a gradient."""

    def __init__(self, module: _StepModule, batch: Batch, settings: StepSettings) -> None:
        ray_tensors = {name: tensor.clone() for name, tensor in batch.rays.get_tensors().items()}
        self.batch = Batch(replace(batch.rays, **ray_tensors), batch.rgb.clone())
        self.scalars = {
            name: batch.rgb.new_full((), value) for name, value in settings.items() if isinstance(value, float)
        }
        trainable = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}

        def run_step() -> tuple[Tensor, tuple[Tensor | None, ...]]:
            # New leaves on the same storage: the parameters' own autograd nodes are bound to the default stream.
            leaves = {name: parameter.detach().requires_grad_() for name, parameter in trainable.items()}
            dtype, enabled = torch.get_autocast_dtype("cuda"), torch.is_autocast_enabled("cuda")
            with torch.autocast("cuda", dtype, enabled, cache_enabled=False):
                loss, mse = torch.func.functional_call(module, leaves, (self.batch, settings | self.scalars))
            with torch.autocast("cuda", enabled=False):
                gradients = torch.autograd.grad(loss, list(leaves.values()), allow_unused=True)
            return torch.stack([loss, mse]).detach(), gradients

        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            run_step()  # Compiles kernels and creates constants and library handles, which a capture cannot do.
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.outputs, gradients = run_step()
        self.parameters = [
            parameter for parameter, gradient in zip(trainable.values(), gradients, strict=True) if gradient is not None
        ]
        self.gradients = [gradient for gradient in gradients if gradient is not None]

    def replay_graph(self, batch: Batch, settings: StepSettings) -> None:
        for target, source in zip(_list_tensors(self.batch), _list_tensors(batch), strict=True):
            target.copy_(source)
        for name, scalar in self.scalars.items():
            scalar.fill_(settings[name] or 0.0)
        self.graph.replay()


class _AttachGradients(torch.autograd.Function):
    """Returns a replayed step's loss, as a function of its parameters with the gradients that the graph computed."""

    @staticmethod
    def forward(ctx: Any, step: _CapturedStep, *_parameters: Tensor) -> Tensor:
        ctx.gradients = step.gradients
        return step.outputs[0].clone()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(gradient * grad_output for gradient in ctx.gradients)


class GraphedStep:
    """Wraps the `step_function` of `model`, and captures a graph for each batch layout and each variant of settings."""

    def __init__(self, model: nn.Module, step_function: StepFunction) -> None:
        self._module = _StepModule(model, step_function)
        self._steps: dict[Hashable, _CapturedStep] = {}
        self._buffer_layout: list[Hashable] = []

    def __call__(self, batch: Batch, settings: StepSettings) -> tuple[Tensor, Tensor]:
        buffer_layout: list[Hashable] = [(buffer.data_ptr(), buffer.shape) for buffer in self._module.buffers()]
        if buffer_layout != self._buffer_layout:  # The graphs hold the addresses of buffers that were replaced.
            self._steps.clear()
            self._buffer_layout = buffer_layout
        variant = [(name, float if isinstance(value, float) else value) for name, value in settings.items()]
        key = (len(batch.rgb), *batch.rays.get_tensors(), *variant)
        if key not in self._steps:
            self._steps[key] = _CapturedStep(self._module, batch, settings)
        step = self._steps[key]
        step.replay_graph(batch, settings)
        return _AttachGradients.apply(step, *step.parameters), step.outputs[1].clone()
