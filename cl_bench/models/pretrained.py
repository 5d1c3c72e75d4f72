"""Backbones from timm."""

from pathlib import Path
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import interpolate

from cl_bench.errors import ConfigError, DataError
from cl_bench.extras import import_extra
from cl_bench.models.simple import channels_last
from cl_bench.options import Configurable, checked

# Beyond this, enlarging a small image adds cost and no detail.
_MOST_ENLARGEMENT = 4


class Timm(Configurable, nn.Module):
    """Any timm model without its classifier, behind the resizing and normalisation that it was trained with.

    Weights come from the Hugging Face hub, or from the file `checkpoint`. `size` is the side that images
    are resized to: by default the model's own, but at most four times the images'.
    """

    mean: Tensor
    std: Tensor

    @checked
    def __init__(
        self, name: str, size: PositiveInt | None = None, checkpoint: Path | None = None, pretrained: bool = True
    ) -> None:
        super().__init__()
        timm = import_extra("timm", "timm")
        if checkpoint is not None and not checkpoint.expanduser().is_file():
            raise DataError(f"model.checkpoint={checkpoint} is not a file.")
        options: dict[str, Any] = {"pretrained": pretrained, "num_classes": 0}
        if checkpoint is not None:
            options["pretrained_cfg_overlay"] = {"file": str(checkpoint.expanduser()), "hf_hub_id": None}
        try:
            known = timm.models.get_pretrained_cfg(name)
            self.any_size = known is None or not known.fixed_input_size or name.startswith(("vit_", "deit", "eva"))
            if known is not None and known.fixed_input_size:
                options |= {"dynamic_img_size": True} if self.any_size else {"img_size": size} if size else {}
            self.network = timm.create_model(name, **options)
        except Exception as error:  # The hub's clients and the checkpoint formats each have errors of their own.
            reason = " ".join(str(error).split())[:300]
            raise ConfigError(
                f"timm could not load {name} ({reason}). Check the name, or set model.checkpoint."
            ) from error
        config = self.network.pretrained_cfg
        self.pretrained, self.size, self.own_size = pretrained, size, config["input_size"][-1]
        self.patch = getattr(getattr(self.network, "patch_embed", None), "patch_size", (1,))[0]
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, torch.tensor(config[statistic]).view(-1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        side = self.size or self.own_size
        if self.size is None and self.any_size:
            side = max(min(side, _MOST_ENLARGEMENT * max(x.shape[2:])) // self.patch, 1) * self.patch
        # A grey image gains its three channels here, by broadcasting.
        x = channels_last((x - self.mean) / self.std)
        if x.shape[2:] != (side, side):
            x = interpolate(x, (side, side), mode="bilinear", antialias=side < max(x.shape[2:]))
        return self.network(x)
