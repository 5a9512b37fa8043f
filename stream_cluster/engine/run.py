"""The loop: read a batch, pass it through the stages, checkpoint."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing

from stream_cluster.engine.build import build_pipeline
from stream_cluster.engine.checkpoints import Checkpoints
from stream_cluster.engine.context import Context
from stream_cluster.engine.folder import StateFolder
from stream_cluster.engine.observer import Status
from stream_cluster.engine.reader import Reader
from stream_cluster.engine.reports import Tally
from stream_cluster.engine.stages.examples import describing_fields
from stream_cluster.engine.stages.positions import Positions
from stream_cluster.pipeline import Batch, Pipeline, Stage
from stream_cluster.sources import Progress

_FEW_RECORDS = 200  # A read of a backlog gives more.


def run(
    context: Context,
    folder: StateFolder | None,
    extra: Sequence[Stage],
    stopped: Callable[[], bool],
) -> Generator[None]:
    """Read a source, update the models and write the results. It yields after each batch."""
    running, models = context.options.running, context.state.models
    for observer in context.observers:
        observer.started(context.state)
    with ExitStack() as stack:
        while True:
            models.frozen = running.freeze or (running.two_pass and not context.is_learning_pass)
            pipeline = build_pipeline(context, extra)
            models.gives_labels = _needs_labels(context, extra)
            context.state.figures = pipeline.figures
            for stage in pipeline.stages:
                stack.callback(stage.close)
            yield from _one_pass(context, folder, pipeline, stopped)
            if not (context.is_learning_pass and context.reached_end):
                break
            _begin_second_pass(context, pipeline)
        context.final_reports = context.reports()
        for observer in context.observers:
            observer.reported(context.final_reports, final=True)
        for stage in pipeline.stages:
            stage.finish()


def _one_pass(
    context: Context, folder: StateFolder | None, pipeline: Pipeline, stopped: Callable[[], bool]
) -> Generator[None]:
    reader, source, save = Reader(context), context.source, True
    checkpoints = Checkpoints(context, folder, pipeline, reader.commit)
    try:
        checkpoints.begin()
        with closing(reader.batches()) as batches:
            for batch, position in batches:
                began, context.is_caught_up = time.perf_counter(), _is_caught_up(context, batch)
                with checkpoints.moving_to(position):
                    pipeline.process(batch)
                _tell_observers(context, batch.progress, time.perf_counter() - began)
                yield
                checkpoints.take_if_due()
                if stopped() and reader.stop():
                    break
        context.reached_end = not stopped()
        pipeline.drain()
        # Open buckets wait in the snapshot for the next run, unless there will be none.
        is_over = context.reached_end and (reader.is_exhausted or context.is_learning_pass)
        if is_over or not folder:
            if source.rewindable:  # It may grow, so the snapshot must not know that it ended.
                checkpoints.end(save=True)
                save = False
            with checkpoints.moving_to(source.position()):
                pipeline.flush()
            pipeline.drain()
            yield
        context.outputs.flush()
    except GeneratorExit:
        # The caller may not have taken the last verdicts. If they can come again, they will.
        save = save and not source.rewindable
        raise
    finally:
        checkpoints.end(save=save)


def _needs_labels(context: Context, extra: Sequence[Stage]) -> bool:
    """Whether anyone looks at the clusters of events that cannot be flagged."""
    return bool(
        context.outputs.sinks.keys() & {"output", "changes", "reports"}
        or describing_fields(context.state.schema)
        or any(stage.reads_labels for stage in extra)
        or any(observer.reads_labels for observer in context.observers)
    )


def _is_caught_up(context: Context, batch: Batch) -> bool:
    reading = context.options.reading
    is_live = not context.source.finite or reading.speed is not None
    waiting = len(batch.rows) + (batch.progress.lag or 0)
    return is_live and waiting < min(_FEW_RECORDS, reading.batch_size)


def _tell_observers(context: Context, progress: Progress, seconds: float) -> None:
    state = context.state
    for observer in context.observers:
        observer.progressed(Status(state.tally, progress, seconds, context.is_learning_pass, state))


def _begin_second_pass(context: Context, pipeline: Pipeline) -> None:
    """Each event is counted once: by its verdict, and not again for having been learnt."""
    state, point = context.state, context.state.resume_point
    assert point is not None and point.first_position is not None
    context.source.seek(point.first_position)
    point.source, point.first_position = point.first_position, None
    for own in state.models.by_key.values():
        own.settle(state.models.fitter)
        own.events = own.anomalies = 0
    state.tally = Tally(late=0 if state.schema.every else state.tally.late)
    kept = state.stages | pipeline.snapshot()
    state.stages = {name: saved for name, saved in kept.items() if name == Positions.name}
    context.reached_end = False
