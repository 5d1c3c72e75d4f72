"""`run_online`: wires a stream and a learner into the online loop and the record. Never imports torch."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from cl_bench.description import Description, Origin, describe_parts
from cl_bench.errors import ConfigError
from cl_bench.metrics.online import declarations
from cl_bench.online import Adaptation, Detector, Learner, Stream
from cl_bench.online.experiment import Experiment, OnlineSettings
from cl_bench.plugin_code import is_built_in
from cl_bench.results.format_1 import kept_options
from cl_bench.results.provenance import environment
from cl_bench.results.record import RecordedRun, new_record, read_record
from cl_bench.results.resuming import claim_folder, is_complete, require_same_data
from cl_bench.results.run_log import RunLog
from cl_bench.results.settings import RunSettings, WandbSettings
from cl_bench.results.views import choose_views, show_finished


def run_online(
    stream: Stream,
    learner: Learner,
    detector: Detector | None = None,
    adaptation: Adaptation | None = None,
    *,
    wandb: Mapping[str, Any] | None = None,
    origin: Origin | None = None,
    **settings: Any,
) -> RecordedRun:
    """Play the learner against the stream, and record the run in a folder of its own.

    `settings` are the config's `rounds`, `repeats`, `delay`, `seed`, `output_dir`, `resume`, `figures`, `quiet`
    and `threads`.
    """
    origin = origin or Origin()
    online = OnlineSettings.parse({key: settings.pop(key) for key in OnlineSettings.model_fields if key in settings})
    run_settings = RunSettings.parse(settings)
    kept = {}
    if detector is not None and is_built_in(type(detector)) and isinstance(run_settings.resume, Path):
        kept = kept_options(read_record(run_settings.resume.expanduser()), "detector", detector)
        if kept:
            detector = type(detector)(**detector.options() | kept)
    parts = {"stream": stream, "learner": learner, "detector": detector, "adaptation": adaptation}
    for (key, part), kind in zip(parts.items(), (Stream, Learner, Detector, Adaptation), strict=True):
        if not isinstance(part, kind) and (part is not None or kind in (Stream, Learner)):
            raise ConfigError(f"The {key} must be an instance of cl_bench.online.{kind.__name__}, not {part!r}.")
    views = choose_views(run_settings, WandbSettings.parse(wandb))
    experiment = Experiment(
        copy.copy(stream), *copy.deepcopy((learner, detector, adaptation)), online, run_settings.seed
    )
    names = {key: part and part.default_name() for key, part in parts.items()}
    names["adaptation"] = adaptation and adaptation.action
    if origin.config is None:
        config, code = describe_parts({**parts, **online.model_dump(), **run_settings.model_dump()})
    else:
        config = Description().of(origin.config)
        code = origin.code_fingerprints
        if kept:
            config["detector"].update(kept)
    record = new_record(
        **(origin.names or names) | {"seed": run_settings.seed},
        config=config,
        environment=environment(origin.command, data_fingerprint=stream.fingerprint, code_fingerprints=code),
    )
    with claim_folder(record, run_settings) as (folder, earlier):
        if earlier is not None:
            require_same_data(record, earlier, folder)
        if earlier is not None and is_complete(earlier):
            show_finished(earlier, folder, run_settings)
            return RecordedRun(earlier, folder)
        # An unfinished run starts again: the same seed gives the same rounds.
        with threadpool_limits(run_settings.threads), RunLog(folder, record, views, origin.started, earlier) as log:
            if origin.on_start:
                origin.on_start(folder)

            def on_block(done: int, point: dict[str, Any] | None) -> None:
                log.tell(lambda view: view.progress("rounds", done, experiment.rounds))
                log.send("round", [point] if point else [])

            sections = experiment.run(on_block)
            log.update(**sections, quantities=declarations(sections["metrics"]))
            log.send("loss", log.record["curves"]["loss"])
    return RecordedRun(log.record, folder)
