"""Moments of per-sample gradients, for any model, at close to the cost of batched backward passes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from cl_bench.models import Classifier
from cl_bench.scenarios import Batch, Samples
from cl_bench.strategies.parts.layer_moments import layer_moment, own_weights
from cl_bench.threads import threads

Directions = Callable[[Tensor, Tensor], Iterable[Tensor]]
"""Given a batch's own logits and its targets among them, yields vectors to back-propagate from the logits."""

_PROBE_ROWS = 3
# Ten times the rounding of TF32, in which CUDA convolves by default.
_TOLERANCE = 1e-2
_MAX_ROWS = 1024
_FLOATS_PER_CHUNK = 2**25


def gradient_moment(model: Classifier, data: Samples, directions: Directions, power: int) -> dict[str, Tensor]:
    """For each weight that the data reaches: the mean over samples of `sum_d |d . dlogits/dw| ** power`.

    A layer's per-sample gradients follow from its inputs and output gradients. That fails for tied weights,
    layers called twice, and more, so each weight's shortcut is first checked on a few samples against
    one backward pass per sample, and those that disagree take that slow way.
    """
    with model.evaluating(), torch.enable_grad(), _differentiable_recurrence(model):
        probe = data[:_PROBE_ROWS].load()
        truth = _row_by_row(model, probe, power)
        layers, rows = _trusted_layers(model, probe, power, truth if _rows_are_independent(model, probe) else {})
        covered = {f"{prefix}.{name}" for prefix, layer in layers.items() for name in own_weights(layer)}
        others = [name for name in truth if name not in covered]
        totals = {name: torch.zeros_like(value) for name, value in truth.items()}
        for batch in data.batches(rows):
            parts = _layer_by_layer(model, batch, directions, power, layers)
            for name, part in (parts | _sample_by_sample(model, batch, directions, power, others)).items():
                totals[name] += part
    return {name: total.div_(len(data)) for name, total in totals.items()}


@contextmanager
def _differentiable_recurrence(model: nn.Module) -> Iterator[None]:
    """cuDNN's recurrent layers have no backward pass in evaluation mode, so a model with one does without cuDNN."""
    was_enabled = torch.backends.cudnn.enabled
    # Not `cudnn.flags`, which resets every other setting too.
    if any(isinstance(layer, nn.RNNBase) for layer in model.modules()):
        torch.backends.cudnn.enabled = False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = was_enabled


def _own_logits(model: Classifier, batch: Batch) -> tuple[Tensor, Tensor]:
    """The logits that compete in the loss, and the targets among them."""
    return model.head.output(model.features(batch.x, batch.task_id), batch.task_id).for_loss(batch.y)


def _probe_direction(logits: Tensor, targets: Tensor) -> Iterator[Tensor]:
    yield torch.arange(1, logits.shape[1] + 1, device=logits.device).sin().expand_as(logits)


def _row_by_row(model: Classifier, probe: Batch, power: int) -> dict[str, Tensor]:
    """The probe's moments from a backward pass per row, all through one forward pass of the whole probe.

    A row on its own may get another kernel, whose rounding flips a ReLU, and that would hide an agreement.
    """
    totals: dict[str, Tensor] = {}
    weights = model.trainable()
    if not weights:
        return totals
    # On several threads, PyTorch corrupts memory in some narrow convolutions' gradients for so few rows.
    with threads(1):
        logits, targets = _own_logits(model, probe)
        for row, direction in zip(logits, next(_probe_direction(logits, targets)), strict=True):
            _add_powers(totals, weights, row, direction, power)
    return totals


@torch.no_grad()
def _rows_are_independent(model: Classifier, probe: Batch) -> bool:
    alone = torch.cat([model.features(row.x, row.task_id) for row in probe.split(1)])
    return _agree(alone, model.features(probe.x, probe.task_id))


def _agree(true: Tensor, value: Tensor) -> bool:
    return bool((true - value).norm() <= _TOLERANCE * true.norm())


def _trusted_layers(
    model: Classifier, probe: Batch, power: int, truth: dict[str, Tensor]
) -> tuple[dict[str, nn.Module], int]:
    """The layers whose shortcut reproduces `truth`, and how many samples to process at once."""
    owners = {name: layer for name, layer in model.named_modules() if own_weights(layer)}
    logits, targets, calls = _trace(model, probe, owners)
    direction = next(_probe_direction(logits, targets))
    gradients = (
        torch.autograd.grad(logits, [out for _, out in calls.values()], direction, allow_unused=True) if calls else ()
    )
    trusted = {}
    activations = 1
    for (prefix, (x, out)), gradient in zip(calls.items(), gradients, strict=True):
        layer = owners[prefix]
        if gradient is None:
            continue
        try:
            moment = layer_moment(layer, x, power)
            moment.add(gradient)
        except RuntimeError:  # vmap has no rule for some operations
            continue
        pairs = [(truth.get(f"{prefix}.{name}"), value) for name, value in moment.total().items()]
        if all(true is not None and _agree(true, value) for true, value in pairs):
            trusted[prefix] = layer
            activations += out[0].numel() + moment.x[0].numel()
    return trusted, max(1, min(_MAX_ROWS, _FLOATS_PER_CHUNK // activations))


def _trace(
    model: Classifier, batch: Batch, layers: dict[str, nn.Module]
) -> tuple[Tensor, Tensor, dict[str, tuple[Tensor, Tensor]]]:
    """The logits, the targets, and the input and output of each layer that maps one batch of rows to another."""
    calls = {}

    def recorder(name: str) -> Callable[..., Tensor | None]:
        def record(_: nn.Module, inputs: tuple[object, ...], out: object) -> Tensor | None:
            x = inputs[0] if len(inputs) == 1 else None
            if isinstance(x, Tensor) and isinstance(out, Tensor) and x.shape[:1] == out.shape[:1] == (len(batch),):
                calls[name] = x.detach(), out.requires_grad_()
                return out.clone()  # an in-place activation must not overwrite `out`
            return None

        return record

    with ExitStack() as hooks:
        # Only the outputs' gradients are wanted, so no backward pass should work on the weights'.
        for weight in model.trainable().values():
            hooks.callback(weight.requires_grad_(False).requires_grad_, True)
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_hook(recorder(name)))
        return *_own_logits(model, batch), calls


def _layer_by_layer(
    model: Classifier, batch: Batch, directions: Directions, power: int, layers: dict[str, nn.Module]
) -> dict[str, Tensor]:
    if not layers:
        return {}
    logits, targets, calls = _trace(model, batch, layers)
    moments = {prefix: layer_moment(layers[prefix], x, power) for prefix, (x, _) in calls.items()}
    for direction in directions(logits.detach(), targets):
        gradients = torch.autograd.grad(logits, [out for _, out in calls.values()], direction, retain_graph=True)
        for moment, gradient in zip(moments.values(), gradients, strict=True):
            moment.add(gradient)
    return {f"{prefix}.{name}": value for prefix, moment in moments.items() for name, value in moment.total().items()}


def _sample_by_sample(
    model: Classifier, batch: Batch, directions: Directions, power: int, names: list[str]
) -> dict[str, Tensor]:
    totals: dict[str, Tensor] = {}
    weights = {name: model.get_parameter(name) for name in names}
    for sample in batch.split(1) if names else ():
        logits, targets = _own_logits(model, sample)
        for direction in directions(logits.detach(), targets):
            _add_powers(totals, weights, logits, direction, power)
    return totals


def _add_powers(
    totals: dict[str, Tensor], weights: Mapping[str, Tensor], logits: Tensor, direction: Tensor, power: int
) -> None:
    """Add one backward pass's gradients, raised to the power, for the weights that it reaches."""
    gradients = torch.autograd.grad(logits, list(weights.values()), direction, retain_graph=True, allow_unused=True)
    for name, gradient in zip(weights, gradients, strict=True):
        if gradient is not None:
            totals[name] = totals.get(name, 0) + gradient.to_dense().abs().pow(power)
