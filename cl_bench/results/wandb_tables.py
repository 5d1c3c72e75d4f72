"""A finished record's matrix and groups, as W&B's tables and charts."""

from typing import Any

from cl_bench.results.record import Record


def tables_and_charts(record: Record) -> dict[str, Any]:
    import wandb

    tables: dict[str, Any] = {}
    if matrix := record.get("accuracy_matrix"):
        names = [f"{index + 1}: {task['name']}" for index, task in enumerate(record["tasks"])]
        stages = [f"after task {stage + 1}" for stage in range(len(matrix))]
        tables["accuracy_matrix"] = wandb.Table(
            ["task", *stages], [[n, *row] for n, row in zip(names, matrix, strict=True)]
        )
        # A chart reads at most 10,000 rows.
        points = [[j + 1, row[j], names[i]] for i, row in enumerate(matrix[:100]) for j in range(i, min(len(row), 100))]
        curves = wandb.Table(["stage", "accuracy", "task"], [point for point in points if point[1] is not None])
        tables["charts/task_accuracy"] = wandb.plot.line(curves, "stage", "accuracy", "task", "Accuracy per task")
    if groups := record.get("groups"):
        columns = [column for column in next(iter(groups.values())) if column not in ("trials", "ci95")]
        rows = [[name, *(_last(group[column]) for column in columns)] for name, group in groups.items()]
        tables["groups"] = wandb.Table(["group", *columns], rows)
        for column in ("accuracy", "forgetting"):
            bars = [[name, _last(group[column])] for name, group in groups.items() if _last(group[column]) is not None]
            chart = wandb.plot.bar(wandb.Table(["group", column], bars), "group", column, f"Final {column} per group")
            tables[f"charts/group_{column}"] = chart
    return tables


def _last(value: Any) -> Any:
    return value[-1] if isinstance(value, list) else value
