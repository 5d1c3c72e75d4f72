from cl_bench.strategies.parts.experts import TaskExperts


class Frozen(TaskExperts):
    """A fixed backbone, with a new head for each task: the feature-extraction baseline of Li and Hoiem 2017.

    Without pretrained weights, the backbone is what the first task learned.
    """
