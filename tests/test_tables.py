from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import quick_run, records

from cl_bench import load_run
from cl_bench.data import table
from cl_bench.errors import DataError
from cl_bench.scenarios import ClassSplit, Given
from cl_bench.strategies import Naive
from cl_bench.tables.reading import read_table

ROWS = [
    f"2024-{1 + n // 10:02}-{10 + n % 10},{n * 1.5},{'' if n % 7 == 0 else n % 5},"
    f"{['red', 'green'][n % 2] if n < 30 else 'blue'},"
    f"{['north', 'NA'][n % 3 == 0]},{['no', 'yes'][n % 4 < 2]}"
    for n in range(40)
]
CLEAN = "\n".join(["day,amount,score,colour,region,bought", *ROWS]) + "\n"


def load(text=CLEAN, **options):
    Path("data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return table("data.csv", **{"label": "bought", "group": "region", "time": "day", "windows": 4, **options})


def inputs(dataset):
    sequence = Given(dataset).build()
    return torch.cat([torch.cat([t.load().x, t.tags], 1) for t in (*sequence.train, *sequence.test)])


def test_columns_become_inputs_and_windows_are_tested_on_their_last_rows():
    dataset = load()
    assert (dataset.classes, dataset.groups) == (["no", "yes"], ["NA", "north"])
    sequence = Given(dataset).build()
    assert [len(task) for task in (*sequence.train, *sequence.test)] == [8] * 4 + [2] * 4
    assert list(sequence.encoding) == ["amount", "score", "colour", "region"]
    amounts = sequence.test[0].load().x[:, 0] * sequence.encoding["amount"]["std"] + sequence.encoding["amount"]["mean"]
    assert amounts.tolist() == pytest.approx([12, 13.5])
    assert sequence.train[0].load().x[0].tolist() == pytest.approx([-3.5 / 5.25**0.5, 0, 1, 0, 1, 1, 0])


def test_nothing_is_learned_from_later_tasks_or_from_test_rows():
    def first_task(text):
        sequence = Given(load(text)).build()
        return sequence.encoding, sequence.train[0].load().x.tolist()

    assert first_task(CLEAN) == first_task(
        CLEAN.replace(",58.5,", ",9999,").replace(",13.5,", ",-7,").replace("blue", "amber")
    )
    assert Given(load()).build().train[3].load().x[:, 3:5].sum() == 0, "blue is unknown"


def test_a_class_split_is_scaled_by_its_first_tasks_training_rows():
    Path("data.csv").write_text("x,y\n" + "".join(f"{n},{n // 50}\n" for n in range(200)))
    sequence = ClassSplit(table("data.csv", "y"), 2, class_order=[3, 2, 1, 0], validation=0.3).build()
    x = sequence.train[0].load().x
    assert (x.mean().item(), x.std(correction=0).item()) == pytest.approx((0, 1), abs=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        "Who bought, and when\nbought\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", "\n\n,,,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.upper(),
        CLEAN.replace("yes", "Yes", 3).replace(",,", ",n/a,"),
        "".join(f"{number or ''},{line}\n" for number, line in enumerate(CLEAN.splitlines())),
        "\n".join([CLEAN.splitlines()[0], *reversed(ROWS)]),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_data(text):
    assert torch.equal(inputs(load(text)), inputs(load()))


@pytest.mark.parametrize("title", ["", '"Sales,\nby day"\n\n', ',"Sales\nby day",,,,\n'])
@pytest.mark.parametrize("delimiter", ",;")
def test_a_line_break_in_a_header_or_title_cell_costs_no_row(title, delimiter):
    text = title + ',"Amount\n(EUR)","Did\nbuy"\n0,5,1\n1,7,0\n'
    Path("data.csv").write_text(text.replace(",", delimiter))
    assert read_table(Path("data.csv"), "did buy").to_dict("list") == {"amount (eur)": [5, 7], "did buy": [1, 0]}


def test_options_for_other_encodings_and_decimal_commas():
    german = CLEAN.replace(",", ";").replace(".", ",").replace("green", "grün").replace("blue", "blau").encode("cp1252")
    assert torch.equal(inputs(load(german, encoding="cp1252", decimal="comma")), inputs(load()))


def test_parquet_gives_the_same_data():
    pytest.importorskip("pyarrow")
    expected = inputs(load())
    pd.read_csv("data.csv", keep_default_na=False, na_values=[""], parse_dates=["day"]).to_parquet("data.parquet")
    assert torch.equal(inputs(table("data.parquet", "Bought", "region", time="day", windows=4)), expected)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, {"label": "sold"}, "no header row has the label column 'sold'.*'bought'"),
        (CLEAN, {"group": "sex"}, "no column 'sex'"),
        (CLEAN.replace(",4.5,", ",four,"), {}, "row 5 has 'four' in the column 'amount'"),
        (CLEAN.replace("score", '"score\nof 5"').replace(",4.5,", ",four,"), {}, "row 5 has 'four'"),
        (CLEAN.replace(",4.5,", ",inf,"), {}, "row 5 has an infinity"),
        (CLEAN.replace(",", ";").replace(".", ","), {}, "row 2 has '0,0'.*decimal=comma"),
        (CLEAN.replace("north,no\n", "north,\n", 1), {}, "row 4 has no value in the column 'bought'"),
        (CLEAN.replace("north,no\n", "north,no,7\n", 1), {}, "line 4"),
        (CLEAN.replace("2024-01-12", "12/01/2024"), {}, "row 4 has '12/01/2024' in the column 'day'"),
        (CLEAN.replace("score", "Amount"), {}, "two columns are named 'amount'"),
        (CLEAN, {"time": None}, "'day' has 40 distinct texts.*ignore"),
        (CLEAN.replace("green", "grün").encode("cp1252"), {}, "not UTF-8"),
        (CLEAN.splitlines()[0], {}, "no rows"),
        ("", {}, "empty"),
    ],
)
def test_bad_tables_name_the_file_and_the_place(text, options, message):
    with pytest.raises(DataError, match=f"data.csv.*{message}"):
        load(text, **options)


def test_limits_are_refused_before_reading(monkeypatch):
    monkeypatch.setattr("cl_bench.tables.reading.MAX_BYTES", 100)
    with pytest.raises(DataError, match="the limit is"):
        load()


def test_the_command_line_alone_and_predicting_from_a_frame(cli):
    load()
    data = ["dataset=table", "dataset.path=data.csv", "dataset.label=bought", "dataset.ignore=day", "figures=false"]
    assert "only scenario=given" in cli(*data, "dataset.task=region")[2]
    assert (
        cli(*data, "dataset.task=region", "dataset.group=[colour,region]", "scenario=given", "train.epochs=5")[0] == 0
    )
    [record] = records()
    assert [task["name"] for task in record["tasks"]] == ["NA", "north"]
    assert "red & north" in record["groups"]
    assert len(load_run(next(Path("outputs").iterdir())).predict(pd.read_csv("data.csv"))) == 40


def test_a_frame_is_encoded_as_in_training():
    dataset = load()
    result = quick_run(Given(dataset), Naive(), train={"epochs": 20})
    right = result.predict(dataset.frames[1]).numpy() == dataset.test.y
    assert np.mean(right) == pytest.approx(result.metrics["average_accuracy"])
