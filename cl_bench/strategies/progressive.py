from cl_bench.models.columns import LateralColumns
from cl_bench.strategies.separate import Separate


class Progressive(Separate):
    """A column per task, each layer of which also reads the activations of the frozen earlier columns.

    Rusu et al. 2016, "Progressive neural networks", equation 1. The weights grow with the square of the tasks.

    Departs from the paper: lateral connections are linear, with no adapters, and heads read only their column.
    """

    layout = LateralColumns
