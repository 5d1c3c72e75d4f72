"""A variational autoencoder (Kingma and Welling 2014)."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from cl_bench.models.dense import Dense


def _dense_layers(widths: Sequence[int]) -> nn.Sequential:
    layers = nn.Sequential()
    for n_inputs, n_outputs in pairwise(widths):
        # On the CPU, so that a seed draws the same weights for any device.
        layers.extend([Dense(n_inputs, n_outputs, device="cpu"), nn.ReLU(inplace=True)])
    return layers[:-1]


class VAE(nn.Module):
    """Dense layers, a standard normal prior, and a Bernoulli likelihood for rows of values from 0 to 1."""

    encoder: nn.Module
    """Gives the mean and then the log-variance of each latent."""
    decoder: nn.Module
    """Gives a logit for each value."""

    def __init__(self, n_values: int, hidden: Sequence[int], latents: int) -> None:
        super().__init__()
        self.encoder = _dense_layers([n_values, *hidden, 2 * latents])
        self.decoder = _dense_layers([latents, *reversed(hidden), n_values])

    def loss(self, x: Tensor, noise: Tensor) -> Tensor:
        """Each row's negative evidence lower bound, over its number of values. `noise` is standard normal."""
        mean, log_variance = self.encoder(x).float().chunk(2, dim=1)
        logits = self.decoder(mean + noise * (log_variance / 2).exp()).float()
        reconstruction = binary_cross_entropy_with_logits(logits, x, reduction="none").sum(1)
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum(1) / 2
        return (reconstruction + divergence) / x.shape[1]
