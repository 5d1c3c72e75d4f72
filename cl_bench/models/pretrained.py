"""Backbones from timm."""

from pathlib import Path
from typing import Any, Literal, Self

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import interpolate

from cl_bench.errors import ConfigError, DataError, UserError
from cl_bench.extras import import_extra
from cl_bench.models.simple import channels_last
from cl_bench.models.weights_file import load_weights
from cl_bench.options import Configurable, Name, checked

# Beyond this, enlarging a small image adds cost and no detail.
_MOST_ENLARGEMENT = 4
_VISION_TRANSFORMERS = ("vit_", "deit", "eva")

HubFile = tuple[str, str]
"""A repository of the Hugging Face hub, and a file in it."""


class Timm(Configurable, nn.Module):
    """Any timm model without its classifier, behind the resizing and normalisation that it was trained with.

    Weights come from the Hugging Face hub, or from the file `checkpoint`, whatever `pretrained` says. Where that
    file holds several networks, `checkpoint_prefix` names one. `size` is the side that images are resized to: by
    default the model's own, but at most four times the images'. `interpolation` defaults to the model's own.
    """

    ends_in_features = True
    normalizes_inputs = True
    mean: Tensor
    std: Tensor

    @checked
    def __init__(
        self,
        name: str,
        size: PositiveInt | None = None,
        checkpoint: Path | None = None,
        pretrained: bool = True,
        interpolation: Literal["bilinear", "bicubic", "nearest"] | None = None,
        checkpoint_prefix: Name | None = None,
    ) -> None:
        super().__init__()
        timm = import_extra("timm", "timm")
        if checkpoint is not None and not checkpoint.expanduser().is_file():
            raise DataError(f"model.checkpoint={checkpoint} is not a file.")
        try:
            self.network = _create(timm, name, size, pretrained and checkpoint is None)
            if checkpoint is not None:
                load_weights(timm, self.network, checkpoint.expanduser(), checkpoint_prefix)
        except UserError:
            raise
        except Exception as error:  # The hub's clients and the checkpoint formats each have errors of their own.
            reason = " ".join(str(error).split())[:300]
            raise ConfigError(
                f"timm could not load {name} ({reason}). Check the name, or set model.checkpoint."
            ) from error
        config = self.network.pretrained_cfg
        self.pretrained = pretrained or checkpoint is not None
        self.size = size
        self.own_size = config["input_size"][-1]
        self.any_size = not config.get("fixed_input_size") or getattr(self.network, "dynamic_img_size", False)
        encoder = self.network if hasattr(self.network, "patch_embed") else getattr(self.network, "encoder", None)
        patch = getattr(getattr(encoder, "patch_embed", None), "patch_size", 1)
        self.patch = patch if isinstance(patch, int) else patch[0]
        self.interpolation = interpolation or config["interpolation"]
        if self.interpolation not in ("bilinear", "bicubic", "nearest"):
            raise ConfigError(
                f"{name} asks for {self.interpolation} resizing, which torch lacks. Set model.interpolation."
            )
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, torch.tensor(config[statistic]).view(-1, 1, 1))

    @classmethod
    def without_weights(cls, checkpoint: str | None = None, pretrained: bool = True, **options: Any) -> Self:
        """The same network for a stored run, whose checkpoint brings the weights: none are fetched or read."""
        model = cls(pretrained=False, **options)
        model.pretrained = pretrained or checkpoint is not None
        return model

    def hub_file(self) -> HubFile | None:
        """Where the weights came from, if that was the hub."""
        options = self.options()
        config = self.network.pretrained_cfg
        from_hub = options.get("pretrained") and not options.get("checkpoint") and config.get("source") != "local-dir"
        if not from_hub or not config.get("hf_hub_id"):
            return None
        return config["hf_hub_id"], config.get("hf_hub_filename") or "pytorch_model.bin"

    def forward(self, x: Tensor) -> Tensor:
        side = self.size or self.own_size
        if self.size is None and self.any_size:
            side = max(min(side, _MOST_ENLARGEMENT * max(x.shape[2:])) // self.patch, 1) * self.patch
        # A grey image gains its three channels here, by broadcasting.
        x = channels_last((x - self.mean) / self.std)
        if x.shape[2:] != (side, side):
            # Only with antialias is torch's bicubic kernel that of Pillow, with which timm's models were trained.
            shrinks = side < max(x.shape[2:])
            antialias = self.interpolation == "bicubic" or (self.interpolation == "bilinear" and shrinks)
            x = interpolate(x, (side, side), mode=self.interpolation, antialias=antialias)
        return self.network(x)


def fetch_weights(repository: str, filename: str) -> dict[str, Tensor]:
    """The tensors of a file on the hub, or of its safetensors twin, by way of the hub's cache."""
    timm = import_extra("timm", "timm")
    try:
        return dict(timm.models.load_state_dict_from_hf(repository, filename, weights_only=True))
    except Exception as error:  # The hub's clients and the checkpoint formats each have errors of their own.
        reason = " ".join(str(error).split())[:300]
        raise DataError(
            f"They cannot be fetched from {repository} on the Hugging Face hub ({reason}). "
            "Connect to the hub, or set HF_HOME to a cache that has them."
        ) from error


def _create(timm: Any, name: str, size: int | None, pretrained: bool) -> Any:
    """A network with position embeddings is built to take any size if it can, and else for `size`."""
    architecture, fixed = _look_up(timm, name)
    options: dict[str, Any] = {"pretrained": pretrained, "num_classes": 0}
    if fixed and architecture.startswith(_VISION_TRANSFORMERS):
        try:
            return timm.create_model(name, dynamic_img_size=True, **options)
        except TypeError as error:
            if "dynamic_img_size" not in str(error):
                raise
    return timm.create_model(name, img_size=size if fixed else None, **options)


def _look_up(timm: Any, name: str) -> tuple[str, bool]:
    """The architecture behind a name, and whether it is built for one input size."""
    source, place = timm.models.parse_model_name(name)
    if source is None:
        known = timm.models.get_pretrained_cfg(name)
        return name, known is not None and known.fixed_input_size
    read = timm.models.load_model_config_from_hf if source == "hf-hub" else timm.models._hub.load_model_config_from_path
    config, architecture, _ = read(place)
    return architecture, config.get("fixed_input_size", False)
