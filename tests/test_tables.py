import bz2
import gzip
import lzma
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import quick_run, records

from cl_bench import load_run
from cl_bench.data import table
from cl_bench.errors import DataError
from cl_bench.online.streams import Table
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
    assert sequence.train[0].load().x[0].tolist() == pytest.approx([-3.5 / 5.25**0.5, 0, 1, 0, 1, 0, 1, 0])


def test_nothing_is_learned_from_later_tasks_or_from_test_rows():
    def first_task(text):
        sequence = Given(load(text)).build()
        return sequence.encoding, sequence.train[0].load().x.tolist()

    assert first_task(CLEAN) == first_task(CLEAN.replace(",58.5,", ",9999,").replace(",13.5,", ",-7,"))
    assert first_task(CLEAN)[1] == first_task(CLEAN.replace("blue", "amber"))[1]
    assert first_task(CLEAN) == first_task(CLEAN.replace(",58.5,4,blue", ",58.5,4,amber")), "only in a test row"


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
        (CLEAN, {"inputs": ["amount", "bought"]}, "label 'bought' cannot be an input"),
        (CLEAN, {"categorical": "color"}, "no column 'color'"),
        (CLEAN, {"time": None}, "'day' has 40 distinct texts.*ignore"),
        (CLEAN.replace("green", "grün").encode("cp1252"), {}, "not UTF-8"),
        (CLEAN.splitlines()[0], {}, "no rows"),
        ("", {}, "empty"),
    ],
)
def test_bad_tables_name_the_file_and_the_place(text, options, message):
    with pytest.raises(DataError, match=f"data.csv.*{message}"):
        load(text, **options)


def test_a_repeated_column_is_read_once_or_left_out():
    header, *rows = CLEAN.splitlines()
    same = "\n".join([f"{header},Amount", *(f"{row},{row.split(',')[1]}" for row in rows)])
    other = "\n".join([f"{header},id,id", *(f"{row},{n},x{n}" for n, row in enumerate(rows))])
    expected = load().fingerprint
    assert load(same).fingerprint == expected
    assert load(other, ignore="id").fingerprint == expected
    assert load(other, inputs=["region", "Colour", "score", "amount"]).fingerprint == expected
    assert list(load(other, inputs="score").frames[0]) == ["score"]


@pytest.mark.parametrize(
    ("mark", "options"), [("unknown", {}), ("refused", {"missing": "Refused"}), ("-999", {"missing": [-999]})]
)
def test_marks_of_a_missing_number(mark, options):
    assert load(CLEAN.replace(",,", f",{mark},"), **options).fingerprint == load().fingerprint


@pytest.mark.parametrize("every", [2, 4, 50])
def test_text_among_numbers_is_never_taken_for_categories(every):
    pd.DataFrame({"x": ["refused" if n % every == 0 else n % 60 for n in range(400)], "y": [0, 1] * 200}).to_csv(
        "t.csv"
    )
    with pytest.raises(DataError, match=r"row 2 has 'refused'.*dataset.missing.*dataset.categorical"):
        table("t.csv", "y")
    assert table("t.csv", "y", categorical="x").frames[0]["x"].dtype == "category"


def test_a_few_numbers_among_texts_are_categories():
    Path("t.csv").write_text("children,kind,y\n" + "0,unknown,0\n1,a,1\n2,b,0\n3+,a,1\n" * 10)
    encoding = ClassSplit(table("t.csv", "y"), 1).build().encoding
    assert encoding == {
        "children": {"categories": ["0", "1", "2", "3+"]},
        "kind": {"categories": ["a", "b", "unknown"]},
    }


@pytest.mark.parametrize(
    ("written", "names"),
    [
        (["1.1", "1.10", "2"], None),
        (["007", "7", "10"], None),
        (["1e3", "1000.5"], None),
        (["1", "2", "other"], None),
        (["9007199254740992", "9007199254740993"], [2**53, 2**53 + 1]),
        (["-1", "2", "10"], [-1, 2, 10]),
        (["0.0", "1.0"], [0, 1]),
        (["False", "True"], [False, True]),
    ],
)
def test_labels_groups_and_tasks_are_names(written, names):
    Path("t.csv").write_text("x,g,t,y\n" + "".join(f"1,{name},{name},{name}\n" for name in written[::-1]) * 10)
    dataset = table("t.csv", "y", group="g", task="t")
    assert repr(dataset.classes) == repr(dataset.groups) == repr(dataset.tasks) == repr(names or written)


def test_letter_case_is_idle_in_words_and_asked_about_in_symbols():
    Path("t.csv").write_text("answer,y\n" + "No,AA\nno,Aa\nYES,aa\nyes,aa\n" * 5)
    with pytest.raises(DataError, match=r"both 'AA' and 'Aa'.*dataset\.categorical"):
        table("t.csv", "y")
    dataset = table("t.csv", "y", group="answer", categorical="y")
    assert (dataset.classes, dataset.groups) == (["AA", "Aa", "aa"], ["No", "YES"])


def test_codes_are_categories_where_the_file_or_the_user_says_so():
    pytest.importorskip("pyarrow")
    codes = pd.Series([111, 112, 121] * 10)
    frame = pd.DataFrame(
        {"a": codes.astype("category"), "b": codes.astype(str), "c": codes.astype("Int64"), "y": codes % 2}
    )
    frame.to_parquet("t.parquet")
    frame.to_csv("t.csv")
    declared = table("t.csv", "y", categorical=["a", "B"])
    assert list(map(str, declared.frames[0].dtypes)) == ["category", "category", "float64"]
    assert declared.fingerprint == table("t.parquet", "y").fingerprint != table("t.csv", "y").fingerprint
    assert Table("t.csv", "y", categorical="a", inputs=["a", "c"]).width == 3 + 1 + 1


def test_parquets_other_types():
    pytest.importorskip("pyarrow")
    columns = {
        "price": [Decimal("1.50"), Decimal(2)] * 10,
        "wait": pd.to_timedelta([1, 2] * 10, "min"),
        "member": pd.array([True, None] * 10, "boolean"),
        "hours": ["40", "?"] * 10,
        "tags": [[1], [2, 3]] * 10,
        "level": pd.Categorical(["high"] * 10 + ["low"] * 10, ["low", "medium", "high"], ordered=True),
        "y": [False, True] * 10,
    }
    pd.DataFrame(columns).to_parquet("t.parquet")
    with pytest.raises(DataError, match="'tags' holds lists"):
        table("t.parquet", "y")
    sequence = Given(table("t.parquet", "y", task="level", ignore="tags")).build()
    assert (sequence.task_names, sequence.positive_class) == (["low", "high"], True)
    assert [how.get("mean") for how in sequence.encoding.values()] == [1.75, 90, None, 0]
    assert sequence.encoding["hours"]["constant"] == 40


def pack(name, text):
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("export/data.csv", text)
            archive.writestr("__MACOSX/export/._data.csv", "")
    else:
        Path(name).write_bytes({".gz": gzip, ".bz2": bz2, ".xz": lzma}[Path(name).suffix].compress(text.encode()))
    return name


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv.bz2", "t.csv.xz", "t.zip"])
def test_compressed_files_are_read_up_to_the_limit(name, monkeypatch):
    options = {"label": "bought", "group": "region", "time": "day", "windows": 4}
    assert table(pack(name, CLEAN), **options).fingerprint == load().fingerprint
    Path(name).write_bytes(Path(name).read_bytes()[:-30])
    with pytest.raises(DataError, match="cannot be unpacked"):
        table(name, **options)
    monkeypatch.setattr("cl_bench.tables.reading.MAX_BYTES", 10_000)
    with pytest.raises(DataError, match="unpacked, it passes the limit"):
        table(pack(name, CLEAN * 20), **options)


@pytest.mark.parametrize("row_end", ["\n", ",\r\n"])
def test_arff_gives_the_same_data(row_end):
    header = (
        "% MOA\n@relation r\n@attribute 'the size' real\n@ATTRIBUTE code {1, 2}\n@attribute class {up,down}\n\n@data\n"
    )
    rows = [f"{n / 4 if n % 5 else '?'},{1 + n % 2 if n % 7 else '?'},{['up', 'down'][n % 3 > 0]}" for n in range(30)]
    Path("t.csv").write_text("\n".join(["the size,code,class", *rows]))
    Path("t.arff").write_text(text := header + "".join(row + row_end for row in rows))
    assert table("t.arff", "class").fingerprint == table("t.csv", "class", categorical="code").fingerprint
    assert (
        Table(pack("t.arff.gz", text), "class").fingerprint == Table("t.csv", "class", categorical="code").fingerprint
    )
    for damaged in (header + "{0 1.5, 2 up}\n", text + "1\n", header.replace("real", "string"), "a,class\n1,2\n"):
        Path("t.arff").write_text(damaged)
        with pytest.raises(DataError, match="cannot be read as ARFF"):
            table("t.arff", "class")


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
    right = result.predict(dataset.frames[1]) == result.classes[dataset.test.y]
    assert np.mean(right) == pytest.approx(result.metrics["average_accuracy"])
