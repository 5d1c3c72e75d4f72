"""Raw images to a model's inputs: drawn per sample, and computed by the batch on the batch's device."""

from cl_bench.transforms.base import BatchTransform
from cl_bench.transforms.colour import ColourJitter, Greyscale
from cl_bench.transforms.geometry import CentreCrop, CropAndFlip, Flip, Resize, ResizedCrop

__all__ = ["BatchTransform", "CentreCrop", "ColourJitter", "CropAndFlip", "Flip", "Greyscale", "Resize", "ResizedCrop"]
