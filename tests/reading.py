"""Read a source to its end, as the engine does, for the tests of sources and decoding."""

from dataclasses import dataclass, field

from stream_cluster.options.fields import Fields
from stream_cluster.options.reading import Reading
from stream_cluster.schema import Decoder, Survey, survey
from stream_cluster.sources.sorting import open_input


@dataclass
class Outcome:
    survey: Survey | None = None
    positions: list = field(default_factory=list)
    rows: list = field(default_factory=list)
    times: list = field(default_factory=list)
    copied: list = field(default_factory=list)
    rejects: list = field(default_factory=list)  # (position, reason, text)
    filtered: int = 0

    def add(self, decoder, records):
        events, rejects, filtered = decoder.decode(records)
        self.positions += events.positions.to_list()
        self.rows += events.X.tolist()
        self.times += [] if events.times is None else events.times.tolist()
        self.copied += decoder.copied_json(events).to_dicts()
        self.rejects += [(reject.position, reject.reason, reject.text) for reject in rejects]
        self.filtered += filtered

    @property
    def reasons(self):
        return {position: reason for position, reason, _ in self.rejects}


def opened(source, **options):
    """The source and its fields, from options of both groups."""
    reading = {name: options.pop(name) for name in vars(Reading()) if name in options}
    fields = Fields(**options)
    return open_input(source, fields, Reading(**reading)), fields


def drain(source, chosen, batch_size=1000):
    outcome, decoder = Outcome(chosen), Decoder(chosen)
    while (records := source.read(batch_size)) is not None:
        outcome.add(decoder, records)
    source.close()
    return outcome


def read_all(source, batch_size=1000, *, surveying=None, **options):
    source, fields = opened(source, **options)
    chosen = survey(source, fields, **(surveying or {}))
    return drain(source, chosen, batch_size) if chosen else Outcome()


def saved(folder, content, name="input"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
