"""Names and paths on the command line, as people type them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import records
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from cl_bench.cli.catalog import read_catalog
from cl_bench.cli.quoting import quote_arguments

CATALOG = read_catalog({})
NAMES = ["Age (years)", "1.10", "007", "1e3", "1_000", "+5", "true", "NaN", "a:b", "a=b", "Größe", "Owner's age"]
NAMES += ["Size (w, h)", "Weight [kg]", "[kg] weight", "(0,10]", "log(price)", "int(3.5)", "#", "{x}", "3", "0.5"]


def read(argument, choice="dataset=table", sweeping=False):
    """The value that Hydra makes of it, or in a sweep each value."""
    parser = OverridesParser.create()
    override = parser.parse_override(quote_arguments([choice, argument], CATALOG, sweeping)[1])
    if not sweeping:
        return override.value()
    return [parser.parse_override(f"key={value}").value() for value in override.sweep_string_iterator()]


@pytest.mark.parametrize("name", NAMES)
def test_a_name_is_read_as_written(name):
    assert str(read(f"dataset.label={name}")) == name
    assert list(map(str, read(f"dataset.ignore=[{name}, x]"))) == [name, "x"]
    assert list(map(str, read(f"dataset.group={name},x", sweeping=True))) == [name, "x"]


@given(st.lists(st.sampled_from([*NAMES, "null"]), min_size=1, max_size=4))
def test_lists_of_names_survive_a_sweep_and_the_recorded_command(names):
    typed = f"stream.ignore=[{','.join(names)}],[x]"
    assert [list(map(str, value)) for value in read(typed, "stream=table", sweeping=True)] == [names, ["x"]]
    once = quote_arguments(["stream=table", typed], CATALOG, sweeping=True)
    assert quote_arguments(once, CATALOG, sweeping=True) == once


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("dataset.group=null", None),
        ("dataset.group='null'", "null"),
        ("dataset.label=null", "null"),
        ("dataset.label=3", 3),
        ("dataset.missing=[-999,nan,True,n/a]", [-999, "nan", "True", "n/a"]),
        ("dataset.label=Größe, cm", "Größe, cm"),
        ("dataset.ignore=[]", []),
        ("dataset.ignore=['a, b',\"c]\",Größe]", ["a, b", "c]", "Größe"]),
        (r"dataset.ignore=[a\,b,Age \(years\)]", ["a,b", "Age (years)"]),
        ("dataset.group=${dataset.label}", "${dataset.label}"),
        ("dataset.test_share=0.10", 0.1),
        ("output_dir=2024", "2024"),
        ("output_dir=~/runs (old)", "~/runs (old)"),
        ("data_dir=null", None),
        ("wandb.tags=[1.10,7,été]", ["1.10", "7", "été"]),
    ],
)
def test_hydras_own_forms_keep_their_meaning(argument, value):
    assert read(argument) == value


def test_sweep_functions_and_plugins_options_are_left_alone():
    assert read("dataset.label=choice(a,b)", sweeping=True) == ["a", "b"]
    assert read("dataset.text=false", choice="dataset=mine") is False


def test_such_columns_are_found_in_a_file(cli):
    columns = {name: np.random.default_rng(0).random(40) for name in ("Age (years)", "x", "1.1", "y")}
    pd.DataFrame({**columns, "1.10": [0, 1] * 20}).to_csv("people.csv", index=False)
    table = ["online", "stream=table", "stream.path=people.csv", "learner=logistic", "figures=false"]
    assert cli(*table, "stream.label=1.10", "stream.ignore=[Age (years),x]", "output_dir=2024")[0] == 0
    stream = records(Path("2024"))[0]["config"]["stream"]
    assert (stream["label"], stream["ignore"]) == ("1.10", ["Age (years)", "x"])


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["+model.names=[Age (years),x]"], "as in \"+model.names=['Age (years)',x]\""),
        (["dataset=table", "dataset.label=Weight, kg"], "quote the value"),
        (["dataset=table", "dataset.ignore=[Age", "(years),x]"], "without spaces, or in quotes"),
    ],
)
def test_what_cannot_be_read_gets_advice(cli, words, advice):
    status, _, error = cli(*words)
    assert (status, error.count("\n")) == (1, 1)
    assert advice in error
