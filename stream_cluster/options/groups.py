"""All of a run's options, gathered from flat keywords."""

# ruff: noqa: RUF009 (the groups are frozen, so their defaults can be shared)

from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from typing import Any, Self

from stream_cluster.errors import UsageError
from stream_cluster.options.config import read_config
from stream_cluster.options.fields import Fields
from stream_cluster.options.kafka import Kafka, client_options
from stream_cluster.options.reading import Reading
from stream_cluster.options.running import Entities, Running
from stream_cluster.options.writing import Writing


@dataclass(frozen=True, kw_only=True)
class Options:
    fields: Fields = Fields()
    reading: Reading = Reading()
    writing: Writing = Writing()
    running: Running = Running()
    entities: Entities = Entities()
    kafka: Kafka = Kafka()

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        """Take single options (`state=...`), whole groups (`running=Running(...)`) and `config`."""
        keywords = dict(keywords)
        if (config := keywords.pop("config", None)) is not None:
            stored = read_config(config)
            settings = [client_options(given.get("kafka_option")) for given in (stored, keywords)]
            keywords = stored | keywords
            if all(settings):  # a secret in the file goes with the settings given beside it
                keywords["kafka_option"] = settings[0] + settings[1]
        if "from" in keywords:
            keywords.setdefault("from_", keywords.pop("from"))

        groups = {}
        known = ["config"]
        for slot in fields(cls):
            group = keywords.pop(slot.name, getattr(cls, slot.name))
            names = [option.name for option in fields(group)]
            given = {name: keywords.pop(name) for name in names if name in keywords}
            groups[slot.name] = replace(group, **given)
            known += names
        for name in keywords:
            raise unknown_option(name, known)
        return cls(**groups)


def unknown_option(name: str, known: list[str]) -> UsageError:
    nearest = get_close_matches(name, known, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"There are: {', '.join(known)}."
    return UsageError(f"unknown option {name!r}. {hint}")
