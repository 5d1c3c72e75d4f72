"""Finds the runs of a baseline, or of `naive`, `joint` or `cumulative`, that a row can fairly be set against."""

from collections import defaultdict

from cl_bench.results.comparison.grouping import Configuration
from cl_bench.results.config_keys import BESIDE_TRAINING, METHOD_SECTIONS, section_of
from cl_bench.results.identity import Keys, differing_keys


def training_keys(configuration: Configuration) -> Keys:
    """The keys that are neither the method's options nor a matter of how it is evaluated."""
    return {
        key: value
        for key, value in configuration.keys.items()
        if section_of(key) not in METHOD_SECTIONS and key not in BESIDE_TRAINING
    }


def training_differences(first: Configuration, second: Configuration) -> list[str]:
    return differing_keys(training_keys(first), training_keys(second))


class References:
    """The configurations of one protocol that `name`, a method or a row's whole label, stands for.

    A method's runs are a reference only for rows with their model, optimiser and budget. The two may differ in what
    each method was given as its own, by the defaults or by an experiment file. A row that is named by its label is
    the user's choice, and a reference for all.
    """

    def __init__(self, name: str, configurations: list[Configuration]) -> None:
        self.of_method = [found for found in configurations if found.method == name]
        self.named = None if self.of_method else next((c for c in configurations if c.label == name), None)
        self.free = {key for found in self.of_method for key in (*found.defaults, *found.experiment_files)}
        self.by_training = defaultdict(list)
        for found in self.of_method:
            self.by_training[self._fixed_training(found)].append(found)

    def _fixed_training(self, configuration: Configuration) -> str:
        return repr(sorted(item for item in training_keys(configuration).items() if item[0] not in self.free))

    def of(self, own: Configuration) -> Configuration | None:
        """The nearest fair one, unless several are as near."""
        if not self.of_method:
            return self.named
        by_distance = defaultdict(list)
        for other in self.by_training.get(self._fixed_training(own), []):
            differing = training_differences(own, other)
            if all(_each_has_its_own(key, own, other) for key in differing):
                shared = own.keys.keys() & other.keys.keys()
                distance = len(set(differing) | {key for key in shared if own.keys[key] != other.keys[key]})
                by_distance[-1 if other is own else distance].append(other)
        nearest = by_distance[min(by_distance)] if by_distance else []
        return nearest[0] if len(nearest) == 1 else None


def _each_has_its_own(key: str, first: Configuration, second: Configuration) -> bool:
    same_file = first.experiment_files.get(key, set()) & second.experiment_files.get(key, set())
    return bool(same_file) or key in first.defaults & second.defaults
