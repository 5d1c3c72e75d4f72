"""Image files as rows that are decoded when they are read."""

import os
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cl_bench.data.image_files import decode
from cl_bench.data.pixels import Ranges
from cl_bench.data.sources import Source
from cl_bench.errors import DataError


class ImageFiles(Source):
    """A row of `row_shape` for each file. With `whole`, the last channel marks where the uncropped picture lies.

    `modified` has each file's time of change, in nanoseconds, as of the data's fingerprint.
    """

    dtype = torch.uint8

    def __init__(
        self,
        files: Sequence[str],
        row_shape: tuple[int, ...],
        ranges: Ranges | None,
        whole: bool,
        workers: int = 0,
        modified: np.ndarray | None = None,
    ) -> None:
        self.files = files
        self.shape = (len(files), *row_shape)
        self.ranges = ranges
        self.whole = whole
        self.workers = workers
        self.modified = modified

    def read(self, rows: np.ndarray) -> Tensor:
        _, channels, height, width = self.shape
        grey = channels - self.whole == 1
        x = np.empty((len(rows), channels, height, width), np.uint8)
        for place, row in enumerate(rows):
            file = self.files[row]
            x[place] = decode(file, (height, width), grey, self.ranges, self.whole)
            if self.modified is not None and os.stat(file).st_mtime_ns != self.modified[row]:  # noqa: PTH116
                raise DataError(f"{file} has changed since the run began. Start the run again.")
        return torch.from_numpy(x)
