import numpy as np
import pandas as pd
import pytest
from helpers import records
from hypothesis import given
from hypothesis import strategies as st

from cl_bench.data import from_arrays, npz
from cl_bench.errors import ConfigError
from cl_bench.scenarios import Given
from cl_bench.scenarios.task_order import natural_order


def ordered(names):
    return [names[index] for index in natural_order(names)]


def arrays(names):
    return {
        "x": np.arange(10.0 * len(names))[:, None],
        "y": np.arange(10 * len(names)) % 2,
        "task": np.repeat(names, 10),
    }


@pytest.mark.parametrize(
    "names",
    [
        "Nov-23|Dec-23|Jan-24",
        "Nov '99|Dec '99|Jan '00",
        "11/2023|12/2023|1/2024",
        "11.2023|12.2023|01.2024",
        "11/23|12/23|01/24",
        "Q3 2023|Q4 2023|Q1 2024",
        "2023Q4|2024Q1",
        "4Q23|1Q24|2Q24",
        "Q4 FY23|Q1 FY24",
        "H2 2023|H1 2024",
        "2023-W52|2024-W05|2024-W10",
        "week 52 2023|week 1 2024",
        "Winter 2023|Spring 2024",
        "Spring 2023|Summer 2023|Fall 2023|Spring 2024",
        "Mon|Tues|Wednesday|Thurs|Fri",
        "March|April|May",
        "30/12/2023|02/01/2024|01/02/2024",
        "12/30/2023|01/02/2024|02/01/2024",
        "Sunday 31st Dec 2023|Monday 1st Jan 2024",
        "2024-01-01T09:30:00Z|2024-01-01T10:00:00Z",
        "sales_2023_12.csv|sales_2024_01.csv",
        "2022/2023|2023/2024",
        "202311|202312|202401",
        "v1.2.9|v1.2.10|v1.10.0",
        "18-25|26-35|36-100",
        "task_2|task_10",
        "task-2|task-10",
        "shift -30°|shift -5°|shift 10°",
        "site A|site B|site C",
        "-10|-2|0.5|1e3",
    ],
)
def test_a_plain_order_is_found_from_any_other(names):
    names = names.split("|")
    for start in range(len(names)):
        turned = names[start:] + names[:start]
        assert ordered(turned) == ordered(turned[::-1]) == names


@pytest.mark.parametrize(
    "names",
    [
        "01/02/2024|02/01/2024",
        "Nov|Dec|Jan",
        "week 51|week 52|week 1",
        "Q3|Q4|Q1|Q2",
        "Sun|Mon|Tue|Wed|Thu|Fri|Sat",
        "Winter 2023|Summer 2023",
        "Jan-23|Feb-23|Jan-24",
        "1.1|1.10",
        "2023.9|2023.10|2023.11",
        "112023|122023|12024",
        "low|medium|high",
        "very low|Low|high",
        "before|after",
        "Phase I|Phase II|Phase IV",
        "baseline|week 1|week 2",
        "Okt 2023|Dez 2023|Mär 2024",
        "9am|1pm",
        "rot-30|rot0|rot15",
        "0,25|0,5",
        "Nov week 4|Dec week 4|Jan week 4",
        "week 1 day 2|week 2 day 1",
    ],
)
def test_an_order_that_is_not_plain_is_asked_for(names):
    names = names.split("|")
    with pytest.raises(ConfigError, match=r"scenario\.task_order"):
        Given(from_arrays(arrays(names))).build()
    assert Given(from_arrays(arrays(names)), task_order=names[::-1]).build().task_names == names[::-1]
    assert Given(from_arrays(arrays(names)), task_order="file").build().task_names == names


@given(
    st.lists(st.dates(pd.Timestamp("2001").date(), pd.Timestamp("2030").date()), min_size=2, max_size=6),
    st.sampled_from(["%b-%y", "%m/%Y", "%m/%y", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %y", "%B %d, %Y", "%G-W%V"]),
)
def test_dates_come_in_their_true_order_or_not_at_all(dates, spelling):
    date_of = {date.strftime(spelling): date for date in dates}
    try:
        found = ordered(list(date_of))
    except ConfigError:
        assert "%y" in spelling or "%d" in spelling, "these spellings are never ambiguous"
    else:
        assert found == sorted(date_of, key=date_of.get)


@pytest.mark.parametrize("names", [["Oslo", "New York", "Aachen", "May Street"], ["S", "N", "E"]])
def test_names_without_an_order_keep_the_files(names):
    np.savez("t.npz", **arrays(names) | {"task": np.tile(names, 10)})
    assert Given(npz("t.npz", test_share=0.7)).build().task_names == names


@pytest.mark.parametrize(("listed", "message"), [(["a", "c"], "has 'c'"), (["a"], "once"), (["a", "b", "A"], "once")])
def test_a_wrong_list_is_refused(listed, message):
    with pytest.raises(ConfigError, match=message):
        Given(from_arrays(arrays(["a", "b"])), task_order=listed).build()


def test_the_order_from_the_command_line(cli):
    np.savez("t.npz", **arrays(["1.10", "1.9", "2"]))
    words = ["scenario=given", "dataset=npz", "dataset.path=t.npz", "train.steps=1", "figures=false"]
    assert "scenario.task_order" in cli(*words)[2]
    assert cli(*words, 'scenario.task_order=[1.9,"1.10",2]')[0] == 0
    [record] = [record for record in records() if record["status"] == "finished"]
    assert [task["name"] for task in record["tasks"]] == ["1.9", "1.10", "2"]
