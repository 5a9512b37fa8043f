"""One call of Prometheus's range query API, and what each kind of failure means."""

import logging
import re
import ssl
import time
import urllib.request
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from http.client import HTTPException
from typing import Literal, NamedTuple
from urllib.error import URLError
from urllib.parse import urlencode

import msgspec
import numpy as np
import polars as pl
from crc32c import crc32c

from stream_cluster.common.arrays import Floats, Ints
from stream_cluster.common.outage import ClientError, RefusedError
from stream_cluster.formats.samples import MAX_LABEL_BYTES, NAME, series_text
from stream_cluster.sources.prometheus.address import Address

log = logging.getLogger("stream_cluster")

MOST_BYTES = 64 * 2**20  # of one answer
_TIMEOUT_SECONDS = 130  # Prometheus gives a query 120.
_MOST_WARNINGS, _LONGEST_QUOTE = 20, 500
_BAD_QUERY = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
_NOT_ALLOWED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_BUSY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_CLASH = re.compile("duplicate series|multiple matches|same labelset")


class QueryError(RefusedError):
    """The query failed. It may work on fewer steps."""


class ClashError(QueryError):
    """At one of the steps, series that the query matches up are not unique."""


class SlowError(ClientError):
    """The query ran out of time."""


class NotPrometheusError(ClientError):
    """At first this means a wrong address. Later it is a proxy whose server is away."""


class Samples(NamedTuple):
    """In order of time, and within a time in the order of `series`."""

    series: list[str]  # each one's name and labels as one text, sorted
    labels: list[dict[str, str]]
    owners: Ints  # for each sample, the index of its series
    times: Floats  # epoch seconds
    values: pl.Series  # as the server spells them

    def take(self, rows: slice | Ints) -> "Samples":
        return self._replace(
            owners=self.owners[rows], times=self.times[rows], values=self.values[rows]
        )


NO_SAMPLES = Samples([], [], np.empty(0, np.int64), np.empty(0), pl.Series(dtype=pl.String))


class _Series(msgspec.Struct):
    metric: dict[str, str] = {}
    values: msgspec.Raw = msgspec.Raw(b"[]")  # [[time, "number"], ...]
    histograms: msgspec.Raw = msgspec.Raw()


class _Matrix(msgspec.Struct):
    result: list[_Series] | None


class _Answer(msgspec.Struct):
    status: Literal["success", "error"]
    data: _Matrix | None = None
    error: str = ""
    errorType: str = ""
    warnings: list[str] | None = None


class Server:
    def __init__(self, address: Address) -> None:
        self.address = address
        self._headers = {"User-Agent": "stream-cluster"}
        if address.authorization:
            self._headers["Authorization"] = address.authorization
        # With only these it follows no redirect, which could take the login to another host.
        self._opener, handlers = urllib.request.OpenerDirector(), urllib.request
        for handler in (handlers.ProxyHandler, handlers.HTTPHandler, handlers.HTTPSHandler):
            self._opener.add_handler(handler())
        self._seconds_behind = 0.0  # its clock, of ours
        self._warned: set[str] = set()

    def latest_step(self) -> int:
        """The last step whose samples have had time to arrive, by its clock as well as ours."""
        step, settled = self.address.step, time.time() - self._seconds_behind - self.address.delay
        return int(settled // step) * step

    def samples(self, first: int, last: int) -> Samples:
        """Of the steps from `first` to `last`, both included."""
        status, body = self._get(first, last)
        if status in _NOT_ALLOWED:
            raise RefusedError(
                f"it answers HTTP {status}. Check the login, as USER:PASSWORD@HOST or TOKEN@HOST"
            )
        if len(body) > MOST_BYTES:
            raise QueryError(f"the answer is over the limit of {MOST_BYTES // 2**20} MiB")
        answer = _Answer("error")
        with suppress(ValueError, msgspec.DecodeError, pl.exceptions.PolarsError):
            answer = msgspec.json.decode(body, type=_Answer)
            if status == HTTPStatus.OK and answer.status == "success" and answer.data:
                self._pass_on_warnings(answer.warnings or [], result := answer.data.result or [])
                return _samples(result, first, last)
        raise _failure(status, answer)

    def _get(self, first: int, last: int) -> tuple[int, bytes]:
        address = self.address
        asked = {"query": address.query, "start": first, "end": last, "step": address.step}
        url = f"{address.url}?{urlencode(asked, errors='surrogateescape')}"
        try:
            request = urllib.request.Request(url, headers=self._headers)
            with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as reply:
                with suppress(ValueError):  # The header is in whole seconds, if it is there.
                    its_time = parsedate_to_datetime(reply.headers["Date"]).timestamp() + 1
                    self._seconds_behind = max(0, time.time() - its_time)
                body = reply.read(MOST_BYTES + 1)
                if reply.length and len(body) <= MOST_BYTES:
                    raise ClientError("the answer was cut short")
                return reply.status, body
        except (OSError, HTTPException, UnicodeError) as error:
            raise _unreachable(error.reason if isinstance(error, URLError) else error) from None

    def _pass_on_warnings(self, warnings: list[str], result: list[_Series]) -> None:
        notes = [f"{self.address.server} warns: {text[:_LONGEST_QUOTE]}" for text in warnings]
        if any(one.histograms for one in result):
            notes.append("Native histograms are left out. Ask for histogram_quantile() of them.")
        for note in notes:
            if note not in self._warned and len(self._warned) < _MOST_WARNINGS:
                self._warned.add(note)
                log.warning("%s", note)


def _samples(result: list[_Series], first: int, last: int) -> Samples:
    """The pairs are split as text, in columns, since an object for each would cost far more."""
    named = sorted(map(_named, result), key=lambda pair: pair[0])
    pairs = [bytes(one.values) for _, one in named]
    listed = b",".join(pairs).translate(None, b'[]" \t\r\n').decode()
    numerals = pl.Series([listed]).str.split(",")[0]
    numerals = numerals.filter(numerals != "")
    times, values = numerals[::2].cast(pl.Float64).to_numpy(), numerals[1::2]
    owners = np.repeat(np.arange(len(pairs)), [own.count(b"[") - 1 for own in pairs])
    if not len(owners) == len(times) == len(values):
        raise ValueError
    names, labels = [name for name, _ in named], [one.metric for _, one in named]
    order = np.argsort(times, kind="stable")
    order = order[(times[order] >= first) & (times[order] <= last)]  # A cache may widen the range.
    return Samples(names, labels, owners, times, values).take(order)


def _named(series: _Series) -> tuple[str, _Series]:
    """A checksum stands in for labels that are too long for a record."""
    if len(text := series_text(series.metric)) > MAX_LABEL_BYTES:
        name = series.metric.get(NAME, "")[:_LONGEST_QUOTE]
        series.metric = {NAME: name, "labels": f"{crc32c(text.encode()):08x}"}
        text = series_text(series.metric)
    return text, series


def _failure(status: int, answer: _Answer) -> ClientError:
    said = answer.error[:_LONGEST_QUOTE] or f"it answers HTTP {status}"
    if answer.errorType == "timeout" or status == HTTPStatus.GATEWAY_TIMEOUT:
        return SlowError(said)
    if status in _BAD_QUERY and answer.error:
        return (ClashError if _CLASH.search(answer.error) else QueryError)(said)
    if status in _BUSY or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return ClientError(said)
    return NotPrometheusError(
        f"it answers HTTP {status}, but not as Prometheus's API does. Check the port, any path "
        "prefix, and whether it needs TLS, as prometheuss://"
    )


def _unreachable(cause: object) -> ClientError:
    if isinstance(cause, ssl.SSLCertVerificationError):
        return NotPrometheusError(
            f"its certificate is not trusted ({cause.verify_message}). SSL_CERT_FILE can name the "
            "file of your own authority"
        )
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
        return NotPrometheusError(f"TLS fails ({cause.reason}). Without TLS, use prometheus://")
    if isinstance(cause, TimeoutError):
        return SlowError("it does not answer in time")
    return ClientError(getattr(cause, "strerror", None) or type(cause).__name__)
