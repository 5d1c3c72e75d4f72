"""What differs between the two kinds of record: that of a run through tasks, and that of an online run."""

from abc import ABC, abstractmethod
from typing import Any

Record = dict[str, Any]


class Track(ABC):
    """A kind of record. `track_of` gives a record's."""

    name_fields: tuple[str, ...]
    """The fields that name a run."""
    method_fields: tuple[str, ...]
    """Those of them that name its method. Each is a section of the config too."""
    data_section: str
    """The section of the config that says where the data is."""
    headlines: tuple[str, ...]
    """The metrics that can lead, in order of precedence."""
    has_checkpoints: bool
    """Without them, a resumed run starts again."""

    @abstractmethod
    def problem(self, record: Record, setting: str) -> str:
        """The problem's name. `setting` is the format in which a setting is added to it."""

    @abstractmethod
    def problem_in_full(self, record: Record) -> str: ...

    @abstractmethod
    def headline(self, record: Record) -> str: ...


class TaskTrack(Track):
    name_fields = ("scenario", "setting", "dataset", "strategy")
    method_fields = ("strategy",)
    data_section = "dataset"
    headlines = ("final_accuracy", "average_accuracy")
    has_checkpoints = True

    def problem(self, record: Record, setting: str) -> str:
        return f"{record['scenario']}{setting.format(record['setting'])}"

    def problem_in_full(self, record: Record) -> str:
        return f"{record['scenario']} ({record['dataset']}, {len(record['tasks'])} tasks, {record['setting']} setting)"

    def headline(self, record: Record) -> str:
        return "final_accuracy" if record["setting"] == "class" else "average_accuracy"


class OnlineTrack(Track):
    method_fields = ("learner", "detector", "adaptation")
    name_fields = ("stream", *method_fields)
    data_section = "stream"
    headlines = ("total_cost", "accuracy", "dynamic_regret", "static_regret", "total_loss")
    has_checkpoints = False

    def problem(self, record: Record, setting: str) -> str:
        return record["stream"]

    def problem_in_full(self, record: Record) -> str:
        return record["stream"]

    def headline(self, record: Record) -> str:
        metrics = record["metrics"]
        # The cost leads only where a run adapts.
        candidates = self.headlines if "retrainings" in metrics else self.headlines[1:]
        return next((name for name in candidates if name in metrics), "total_loss")


TASKS = TaskTrack()
ONLINE = OnlineTrack()


def track_of(record: Record) -> Track:
    return ONLINE if "stream" in record else TASKS
