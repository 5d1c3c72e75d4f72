"""`python -m timing.loading`: the first and the second load of image folders and tables of two sizes."""

import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from cl_bench.data import Dataset, image_folder, mnist, table
from cl_bench.scenarios import ClassSplit


def timed(case: str, load: Callable[[], Dataset]) -> dict[str, Any]:
    """Up to tasks that are ready to train on."""
    row: dict[str, Any] = {"case": case}
    for turn in ("first s", "second s"):
        started = time.perf_counter()
        ClassSplit(load(), tasks=2).build()
        row[turn] = time.perf_counter() - started
    return row


def main() -> None:
    digits, rng, rows = mnist().train, np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as scratch:
        root, written = Path(scratch), 0
        for count in (15_000, 60_000):
            for row in range(written, count):
                (folder := root / "images" / str(digits.y[row])).mkdir(parents=True, exist_ok=True)
                Image.fromarray(digits.x[row, 0].numpy()).save(folder / f"{row}.png", compress_level=1)
            rows.append(timed(f"{count:,} PNG files", partial(image_folder, root / "images", data_dir=root)))
            written = count
        for count in (250_000, 1_000_000):
            numbers = {f"number {n}": rng.normal(size=count).round(4) for n in range(8)}
            texts = {name: rng.choice(list("abcdefgh"), count) for name in ("kind", "place", "label")}
            pd.DataFrame(numbers | texts).to_csv(root / "table.csv", index=False)
            rows.append(timed(f"CSV of {count:,} rows, 11 columns", partial(table, root / "table.csv", "label")))
    print(json.dumps(rows))


if __name__ == "__main__":
    main()
