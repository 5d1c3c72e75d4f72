from pathlib import Path

import pytest

import reproduce


def test_a_quick_subset_of_the_published_table_holds(real_data):
    real_data("MNIST")
    cell, strategies = ("buzzega2020_split_mnist", "class"), ["naive", "replay", "derpp"]
    reproduce.run_cells(*cell, strategies, seeds=3, output_dir=Path("runs"))
    rows = [reproduce.table_row(*cell, strategy, Path("runs")) for strategy in strategies]
    assert [(row["seeds"], row["verdict"]) for row in rows] == [(3, "holds")] * 3, rows
    assert "Of 33 cells, **3 hold, 0 are inconclusive and 0 miss." in reproduce.page(Path("runs"))


def test_the_tolerance_is_three_combined_standard_errors_or_one_point():
    assert reproduce.tolerance("buzzega2020_split_mnist", "class", "naive", [19.6, 19.7]) == 1
    assert reproduce.tolerance("buzzega2020_split_mnist", "class", "agem", [40, 44]) == pytest.approx(
        3 * (5.85**2 / 10 + 4) ** 0.5
    )
    assert reproduce.tolerance("vandeven2022_split_mnist", "task", "naive", [80, 80]) == pytest.approx(2.97)


@pytest.mark.parametrize(
    ("difference", "allowed", "verdict"),
    [(-4.9, 5.0, "holds"), (0.0, 5.1, "inconclusive"), (1.1, 1.0, "**miss**"), (-8.0, 7.0, "**miss**")],
)
def test_a_wide_allowance_can_show_a_miss_but_no_match(difference, allowed, verdict):
    assert reproduce.verdict(difference, allowed) == verdict
