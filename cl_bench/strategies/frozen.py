from cl_bench.models import Classifier
from cl_bench.scenarios import Samples, Spec
from cl_bench.strategies.base import Task
from cl_bench.strategies.parts.experts import TaskExperts


class Frozen(TaskExperts):
    """A fixed backbone, with a new head for each task: the feature-extraction baseline of Li and Hoiem 2017.

    Without pretrained weights, the backbone is what the first task learned.
    """

    def setup(self, model: Classifier, spec: Spec) -> None:
        super().setup(model, spec)
        if model.pretrained:
            model.cache_features()

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples:
        if model.pretrained and not self.spec.augmented:
            # In the data's own order: rounding depends on the batch, and a resumed run must get the same bits.
            with model.evaluating():
                for batch in data.batches(model.rows_per_pass):
                    model.features(batch.x)
        return super().begin_task(model, task, data)
