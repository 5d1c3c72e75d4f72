"""What a forward pass gives a training step."""

from dataclasses import dataclass, field

from torch import Tensor


@dataclass
class Output:
    """A pass's `features` and `logits`, with a row for each row of the batch, and anything else in `extras`."""

    features: Tensor
    logits: Tensor
    extras: dict[str, Tensor] = field(default_factory=dict)

    def for_loss(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The logits that compete in the loss, and the targets among them."""
        return self.logits, targets
