"""The models' settings as the command line and a config file spell them."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from cyclopts import Parameter


class ModelOptions:
    def settings(self) -> dict[str, Any]:
        """The arguments of the model's class."""
        return dict(vars(self))


@dataclass(frozen=True, kw_only=True)
class KMeansOptions(ModelOptions):
    k: Annotated[int | Literal["auto"], Parameter(name=("-k", "--k", "--n-clusters"))] = "auto"
    """The number of clusters, or auto (the default) to let it follow the stream."""

    metric: Literal["euclidean", "cosine", "correlation", "haversine", "kl"] = "euclidean"
    """The distance between events. Haversine takes latitude and longitude. Default: euclidean."""

    half_life: int | str | None = None
    """Events or time (10m, 2h, 7d) after which an event counts half. Default: no forgetting."""

    seed: int = 0
    """The seed of the model's random choices. Default: 0."""

    def settings(self) -> dict[str, Any]:
        return {
            "n_clusters": self.k,
            "metric": self.metric,
            "half_life": self.half_life,
            "random_state": self.seed,
        }


@dataclass(frozen=True, kw_only=True)
class DensityOptions(ModelOptions):
    min_samples: int = 5
    """The neighbours, itself included, that make an event the core of a cluster. Default: 5."""

    metric: Literal["euclidean", "manhattan", "chebyshev", "cosine", "correlation", "haversine"] = (
        "euclidean"
    )
    """The distance between events. Haversine takes latitude and longitude. Default: euclidean."""

    window: int | str = 100_000
    """The events or time (10m, 2h, 7d) that are kept; none keeps all. Default: 100000."""

    def settings(self) -> dict[str, Any]:
        return vars(self) | {"window": None if self.window == "none" else self.window}


@dataclass(frozen=True, kw_only=True)
class DBSCANOptions(DensityOptions):
    eps: float | Literal["auto"] = "auto"
    """The distance within which events are neighbours (km under haversine). Default: auto."""


@dataclass(frozen=True, kw_only=True)
class HDBSCANOptions(DensityOptions):
    min_cluster_size: int | Literal["auto"] = "auto"
    """The fewest events in a cluster. Default: auto, which asks fewer of a clearer cluster."""


@dataclass(frozen=True, kw_only=True)
class TopicsOptions(ModelOptions):
    embed: str | None = None
    """Compare meanings, by this model on Hugging Face or in a folder. Default: compare words."""

    similarity: float | Literal["auto"] = "auto"
    """The cosine that joins a topic, from 0 to 1. Higher gives narrower topics. Default: auto."""

    half_life: int | str | None = None
    """Events or time (10m, 2h, 7d) after which an event counts half. Default: no forgetting."""


@dataclass(frozen=True, kw_only=True)
class WatchOptions(ModelOptions):
    sensitivity: float = 1.0
    """How readily to alert: 2 halves every limit, and 0.5 doubles it. Default: 1."""


@dataclass(frozen=True, kw_only=True)
class TuneOptions:
    metric: Literal[
        "euclidean", "manhattan", "chebyshev", "cosine", "correlation", "haversine", "kl"
    ] = "euclidean"
    """The distance between events. Only the models that offer it are tuned."""

    min_samples: int = DBSCANOptions.min_samples
    """As for dbscan. The best eps depends on it."""

    window: int | str = DBSCANOptions.window
    """As for dbscan. The best eps depends on how many events it holds."""
