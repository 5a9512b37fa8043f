"""Reports and verdicts as tables: frames of polars or pandas, and HTML for notebooks."""

import html
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

if TYPE_CHECKING:
    from stream_cluster.models.results import Profile, Report, Verdicts

Library = Literal["polars", "pandas"]

_FIGURES = ("sse", "radius", "description", "first_seen", "last_seen")
_MOST_ROWS_SHOWN = 50
_MOST_CENTRE_COLUMNS_SHOWN = 20


def verdict_frame(verdicts: "Verdicts", library: Library) -> Any:
    columns = {
        "id": verdicts.ids,
        "cluster": verdicts.labels,
        "score": verdicts.scores,
        "anomaly": verdicts.anomalies,
        "threshold": verdicts.thresholds,
    }
    frame = pl.DataFrame(columns, nan_to_null=True)
    return _of(library, frame.hstack(verdicts.details.to_frame()) if verdicts.details else frame)


def report_frame(report: "Report", library: Library) -> Any:
    return _of(library, _clusters(report, with_centres=True))


def report_html(report: "Report") -> str:
    frame = _clusters(report, with_centres=len(report._features) <= _MOST_CENTRE_COLUMNS_SHOWN)
    rows = (
        frame.sort("size", descending=True, maintain_order=True).head(_MOST_ROWS_SHOWN).to_dicts()
    )
    if report.profile:
        rows.append({"cluster": "all"} | _profile_columns(report.profile))
    facts = [f"{report.events:,} events", f"{report.anomalies:,} flagged"]
    facts.append(f"{len(report.clusters):,} clusters")
    if report.sse is not None:
        facts.append(f"SSE {_shown(report.sse)} in {report.sse_units} units")
    notes = report.notes()
    if len(frame) > _MOST_ROWS_SHOWN:
        notes.append(f"These are the {_MOST_ROWS_SHOWN} largest clusters. to_frame() has all.")
    lines = [_row("th", frame.columns), *(_row("td", map(row.get, frame.columns)) for row in rows)]
    table = f"<table>{''.join(lines)}</table>" if rows else ""
    footnotes = "".join(f"<p><small>{html.escape(note)}</small></p>" for note in notes)
    return f"<p><b>{', '.join(facts)}</b></p>{table}{footnotes}"


def commonest(shares: dict[str, float]) -> str:
    return ", ".join(f"{value} {share:.0%}" for value, share in shares.items())


def _clusters(report: "Report", *, with_centres: bool) -> pl.DataFrame:
    """A row for each cluster. A figure that no cluster has gets no column."""
    clusters = report.clusters
    columns: dict[str, list[Any]] = {"key": list(report._keys)} if report._keys else {}
    columns |= {"cluster": [one.id for one in clusters], "size": [one.size for one in clusters]}
    for name in _FIGURES:
        if any(getattr(cluster, name) is not None for cluster in clusters):
            columns[name] = [getattr(cluster, name) for cluster in clusters]
    if any(cluster.examples for cluster in clusters):
        columns["examples"] = [list(cluster.examples) for cluster in clusters]
    if with_centres and clusters and all(cluster.center for cluster in clusters):
        for index, name in report._features:
            centres = [cluster.center and cluster.center[index] for cluster in clusters]
            columns[f"input_{name}" if name in columns else name] = centres
    profiles = [_profile_columns(cluster.profile or {}) for cluster in clusters]
    for name in dict.fromkeys(name for profile in profiles for name in profile):
        columns[name] = [profile.get(name) for profile in profiles]
    frame = pl.DataFrame(columns, strict=False)
    times = [name for name in ("first_seen", "last_seen") if name in columns]
    return frame.with_columns((pl.col(times) * 1e6).cast(pl.Datetime("us", "UTC")))


def _profile_columns(profile: "Profile") -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for field, summary in profile.items():
        if "commonest" in summary:
            columns[f"commonest({field})"] = commonest(summary["commonest"])
        else:
            columns |= {f"{figure}({field})": summary[figure] for figure in ("mean", "median")}
    return columns


def _of(library: Library, frame: pl.DataFrame) -> Any:
    if library == "polars":
        return frame
    if library != "pandas":
        raise ValueError(f"a frame is of 'polars' or 'pandas', not {library!r}")
    import narwhals  # polars's own to_pandas would need pyarrow too.

    columns = {
        one.name: one.to_numpy() if one.dtype.is_numeric() else one.to_list() for one in frame
    }
    return narwhals.from_dict(columns, backend="pandas").to_native()


def _row(tag: str, values: Any) -> str:
    # MathJax would read what stands between two dollar signs.
    cells = (
        f'<{tag} class="tex2jax_ignore mathjax_ignore">{html.escape(_shown(one))}</{tag}>'
        for one in values
    )
    return f"<tr>{''.join(cells)}</tr>"


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
    if isinstance(value, list):
        return " | ".join(value)
    return "" if value is None else str(value)
