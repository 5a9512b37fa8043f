"""Read a source to its end, as the engine does, for the tests of sources and decoding."""

from dataclasses import dataclass, field

from stream_cluster.common.needs import Needs
from stream_cluster.engine.sampling import backlog_of, infer_schema
from stream_cluster.options import Fields, Reading
from stream_cluster.pipeline.copied import copied_json
from stream_cluster.schema import Decoder, Feature, Schema
from stream_cluster.schema.schema import Request
from stream_cluster.sources import open_input


@dataclass
class Outcome:
    schema: Schema | None = None
    positions: list = field(default_factory=list)
    rows: list = field(default_factory=list)
    times: list = field(default_factory=list)
    copied: list = field(default_factory=list)
    rejects: list = field(default_factory=list)  # (position, reason, text)
    filtered: int = 0

    def add(self, decoder, records):
        events, rejects, filtered = decoder.decode(records)
        self.positions += events.positions.to_list()
        self.rows += events.readings.tolist()
        self.times += [] if events.times is None else events.times.tolist()
        self.copied += copied_json(decoder.schema, events).to_dicts()
        self.rejects += [(reject.position, reject.reason, reject.text) for reject in rejects]
        self.filtered += filtered

    @property
    def reasons(self):
        return {position: reason for position, reason, _ in self.rejects}


def schema_of(*names, **more):
    return Schema(features=tuple(map(Feature, names)), **more)


def opened(source, **options):
    """The source and its fields, from options of both groups."""
    reading = {name: options.pop(name) for name in vars(Reading()) if name in options}
    fields = Fields(**options)
    return open_input(source, fields, Reading(**reading)), fields


def infer(source, fields, stopped=lambda: False, **request):
    """The schema of the records to come. An incomplete one is rejected, unless `fields` fills."""
    request = Request(fields, **{"needs": Needs(takes_gaps=False)} | request)
    backlog = backlog_of(source, stopped)
    sampled = backlog and infer_schema(source, backlog, request, stopped)
    if sampled:
        sampled.inference.announce()
        sampled.inference.warn()
    return sampled.inference.schema if sampled else None


def drain(source, schema, batch_size=1000):
    outcome, decoder = Outcome(schema), Decoder(schema)
    while (records := source.read(batch_size)) is not None:
        outcome.add(decoder, records)
    source.close()
    return outcome


def read_all(source, batch_size=1000, *, request=None, **options):
    source, fields = opened(source, **options)
    schema = infer(source, fields, **(request or {}))
    return drain(source, schema, batch_size) if schema else Outcome()


def saved(folder, content, name="input"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
