"""The Adult census data (Becker and Kohavi, UCI Machine Learning Repository)."""

from pathlib import Path
from typing import Literal

import numpy as np

from cl_bench.data.dataset import Dataset
from cl_bench.data.download import download_file
from cl_bench.data.location import data_folder, ensure_files
from cl_bench.data.table import from_frame
from cl_bench.errors import DataError
from cl_bench.options import checked

SOURCE = "https://archive.ics.uci.edu/ml/machine-learning-databases/adult/"
ROWS = {Path("adult/adult.data"): 32561, Path("adult/adult.test"): 16281}
CHECKSUMS = {
    "adult.data": "sha256:5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
    "adult.test": "sha256:a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
}
COLUMNS = [
    *["age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation", "relationship"],
    *["race", "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country", "income"],
]
Attribute = Literal["sex", "race"]


@checked
def adult(
    group: Attribute | list[Attribute] = "sex",
    data_dir: Path | None = None,
    download: bool = True,
    positive: Literal["<=50K", ">50K"] | None = None,
) -> Dataset:
    """Whether 48,842 people earn over $50,000. The census's sampling weight is not an input; sex and race are."""
    import pandas as pd

    from cl_bench.tables.cells import Notation
    from cl_bench.tables.names import indices
    from cl_bench.tables.reading import Roles, as_list, read_table, tidy

    root = data_folder(data_dir)
    ensure_files("Adult", root, list(ROWS), _fetch, download)
    # The test file starts with a comment, and its labels end in a full stop.
    parts = [read_table(root / file, "income", Roles(ignore="fnlwgt"), names=COLUMNS, comment="|") for file in ROWS]
    for (file, rows), part in zip(ROWS.items(), parts, strict=True):
        if len(part) != rows:
            raise DataError(f"{root / file} has {len(part):,} rows, not {rows:,}. Delete it to download it again.")
    frame = pd.concat(parts, ignore_index=True)
    frame = tidy(frame.assign(income=frame["income"].astype(str).str.rstrip(".")), "income", Roles(), Notation())
    groups = [frame[name] for name in as_list(group)]
    columns = {"y": indices([frame["income"]]), "group": indices(groups)}
    is_test = np.arange(len(frame)) >= len(parts[0])
    return from_frame("adult", frame.drop(columns="income"), columns, is_test, notation=Notation(), positive=positive)


def _fetch(staging: Path) -> None:
    for file in ROWS:
        download_file(staging / file, CHECKSUMS[file.name], [SOURCE])
