"""Remembers a fixed backbone's features, by the content of each sample."""

from collections.abc import Callable

import torch
import xxhash
from torch import Tensor, nn

from cl_bench.models.weights import tensor_fingerprint, tensors_of

MAX_BYTES = 2 * 10**9


class FeatureCache:
    """Once it holds MAX_BYTES, further samples are computed each time."""

    def __init__(self) -> None:
        self.rows: dict[int, Tensor] = {}
        self.n_bytes = 0
        self.weights: str | None = None

    def forget_if_changed(self, backbone: nn.Module) -> None:
        """Another strategy, or a callback, may write to a backbone that one has frozen."""
        weights = tensor_fingerprint(tensors_of(backbone))
        if weights != self.weights:
            self.rows = {}
            self.n_bytes = 0
        self.weights = weights

    def features(self, x: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        keys = [xxhash.xxh3_128_intdigest(row) for row in x.contiguous().numpy(force=True).reshape(len(x), -1)]
        missing = {key: row for row, key in enumerate(keys) if key not in self.rows}
        fresh = {}
        if missing:
            computed = compute(x[list(missing.values())]).float()
            fresh = dict(zip(missing, computed, strict=True))
            if self.n_bytes < MAX_BYTES:
                self.rows.update(fresh)
                self.n_bytes += computed.nbytes
        return torch.stack([fresh[key] if key in fresh else self.rows[key] for key in keys])
