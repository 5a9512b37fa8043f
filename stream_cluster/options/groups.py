"""All of a run's options, gathered from flat keywords."""

# ruff: noqa: RUF009 (the groups are frozen, so their defaults can be shared)

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from stream_cluster.errors import UsageError
from stream_cluster.options.alerts import Alerts, Notifying
from stream_cluster.options.checking import checked
from stream_cluster.options.conditions import parse_conditions
from stream_cluster.options.config import read_config
from stream_cluster.options.config import unknown_option as unknown_option
from stream_cluster.options.fields import Fields
from stream_cluster.options.kafka import Kafka, client_options
from stream_cluster.options.reading import Reading
from stream_cluster.options.running import Entities, Running
from stream_cluster.options.writing import Target, Writing


@dataclass(frozen=True, kw_only=True)
class Options:
    fields: Fields = Fields()
    reading: Reading = Reading()
    writing: Writing = Writing()
    running: Running = Running()
    entities: Entities = Entities()
    alerts: Alerts = Alerts()
    notifying: Notifying = Notifying()
    kafka: Kafka = Kafka()

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        """Take single options (`state=...`), whole groups (`running=Running(...)`) and `config`."""
        keywords = {"from_" if name == "from" else name: value for name, value in keywords.items()}
        groups = {slot.name: keywords.pop(slot.name, slot.default) for slot in fields(cls)}
        for name, group in groups.items():
            if not isinstance(group, kind := type(getattr(cls, name))):
                raise UsageError(f"{name} is a group of options: give a {kind.__name__}")
        known = [name for group in groups.values() for name in vars(group)]

        if (config := keywords.pop("config", None)) is not None:
            stored = read_config(checked("config", Target, config), [*known, "source"])
            stored.pop("source", None)  # That is for the command line. A run is given its own.
            settings = [client_options(given.get("kafka_option")) for given in (stored, keywords)]
            keywords = stored | keywords
            if all(settings):  # a secret in the file goes with the settings given beside it
                keywords["kafka_option"] = settings[0] + settings[1]
        for name in keywords:
            if name not in known:
                raise unknown_option(name, ["config", *known])
        return cls(**{name: _updated(group, keywords) for name, group in groups.items()})

    def targets(self) -> dict[str, str]:
        """The outputs that were asked for, by option name."""
        targets = self.writing.targets()
        if self.alerts.incidents is not None:
            targets["incidents"] = str(self.alerts.incidents)
        return targets

    def named_fields(self) -> set[str]:
        """The fields of a record that any option names, as they were spelled."""
        given, entities = self.fields, self.entities
        names: list[str | None] = [*given.ignore, *given.key, *given.keep, *given.profile]
        names += [given.describe, entities.entity]
        names += (given.time or "").split(",")
        names += [term.rpartition("(")[2].rstrip(")") for term in given.features]
        for text in filter(None, [*given.where, entities.delete_when]):
            names += [condition.field for condition in parse_conditions(text, "--where")]
        return {name.strip() for name in names if name}


def _updated(group: Any, keywords: dict[str, Any]) -> Any:
    given = {name: value for name, value in keywords.items() if name in vars(group)}
    return replace(group, **given) if given else group
