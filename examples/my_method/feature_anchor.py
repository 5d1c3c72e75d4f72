from torch.nn.functional import mse_loss

from cl_bench import Strategy


class FeatureAnchor(Strategy):
    """On the new inputs, keep the features close to those of the model after the last task."""

    needs = frozenset({"boundaries"})

    def __init__(self, strength=1.0):
        self.strength = strength
        self.teacher = None

    def loss(self, model, step):
        if self.teacher is None:
            return {}
        return {"anchor": self.strength * mse_loss(step.features, self.teacher.features(step.x))}

    def end_task(self, model, task):
        self.teacher = model.snapshot()
