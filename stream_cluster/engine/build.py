"""The stages of a run, in order."""

from collections.abc import Sequence

from stream_cluster.alerts.incidents import Incidents
from stream_cluster.engine.context import Context
from stream_cluster.engine.preparing import feature_stages, time_stages
from stream_cluster.engine.settings import span_of
from stream_cluster.engine.stages.advice import FitNotice, MixedSeriesAdvice, ResultAdvice
from stream_cluster.engine.stages.health import Health
from stream_cluster.engine.stages.incident_lines import IncidentWriter
from stream_cluster.engine.stages.positions import Positions
from stream_cluster.engine.stages.provisional import ProvisionalSchema
from stream_cluster.engine.stages.reporting import Counter, Reporter
from stream_cluster.engine.stages.schedule import ReportSchedule
from stream_cluster.engine.stages.writing import ChangeWriter, Recorder, VerdictWriter
from stream_cluster.pipeline import Pipeline, Stage


def build_pipeline(context: Context, extra: Sequence[Stage]) -> Pipeline:
    """`extra` are the caller's own stages, which see each batch after it has been judged."""
    state, options = context.state, context.options
    is_live = not context.source.finite and not options.reading.speed
    stages: list[Stage] = [
        ProvisionalSchema(state, context.request),
        *time_stages(state.models, options),
    ]
    learning = [state.models, FitNotice(context)]
    if options.running.state and state.models.fitter.template.stores_points:
        learning.append(Positions(state.models))
    if context.is_learning_pass:
        stages += [*feature_stages(state.schema, live=False), *learning]
        return Pipeline([*stages, Counter(context), ChangeWriter(context)], state.stages)

    def wants_report(events: int) -> bool:
        return any(stage.wants_report(events) for stage in stages)

    stages += [
        *([Recorder(context)] if options.writing.record else []),
        *feature_stages(state.schema, live=is_live),
        ReportSchedule(span_of(options.running.report_every), state, wants_report),
        *learning,
        state.examples,
        Counter(context),
        ChangeWriter(context),
        VerdictWriter(context),
        *_incident_stages(context, live=is_live),
        *extra,
        Reporter(context),
        MixedSeriesAdvice(context),
        ResultAdvice(context),
        Health(context),
    ]
    return Pipeline(stages, state.stages)


def _incident_stages(context: Context, *, live: bool) -> list[Stage]:
    """Only a model that `monitors` has the run look for silence."""
    options, writer, is_watch = (
        context.options,
        IncidentWriter(context),
        context.request.needs.monitors,
    )
    if is_watch or options.alerts.incidents or options.notifying.addresses() or writer.observers:
        return [Incidents(options.alerts, with_silence=is_watch, live=live), writer]
    return []
