"""`prometheus://[LOGIN@]HOST[:PORT][/PREFIX]?query=…[&step=…][&delay=…]`.

A general parser of URLs would spoil PromQL that is typed as it is, with its `+`, `&` and `#`.
No error repeats the address, since it may hold a password.
"""

import re
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote

from stream_cluster.common.spans import parse_span
from stream_cluster.errors import UsageError

_USUAL_PORTS = {"prometheus": 9090, "prometheuss": 443}
# A scrape's samples bear the time at which it began. By default it may take 10 s, and a remote
# write may hold them for 5 s more.
_DEFAULTS = {"query": "", "step": "1m", "delay": "30s"}
_SHAPE = "a Prometheus address looks like 'prometheus://HOST:PORT?query=PROMQL&step=1m'"

_ADDRESS = re.compile(
    r"""(?P<scheme> prometheuss? ) ://
    (?: (?P<login> (?: (?! \?\w+= ) . )* ) @ )?
    (?P<host> [\w.-]+ | \[ [0-9a-f:.]+ \] ) (?: : (?P<port> [0-9]{1,5} ) )?
    (?P<prefix> / [\w.~%/:+=-]* )?
    \? (?P<parameters> \w+= .* )""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL | re.ASCII,
)
_STRING = r""" "(?: \\. | [^"\\] )*+" | '(?: \\. | [^'\\] )*+' | `[^`]*+` """
_PARAMETER = re.compile(rf"(?: {_STRING} | [^&] )++", re.VERBOSE)
_ONLY_WHAT_FORMS_WRITE = re.compile(r"(?: [\w.~*+-] | %(?!20)[0-9a-fA-F]{2} )*+", re.VERBOSE)
# An escape that cannot well be a remainder, as %24 is in hour()%24.
_ESCAPE = re.compile(r"%([0-9a-f][a-f]|[a-f][0-9]|2[289]|20[^0-9) ]|25\+)", re.IGNORECASE)
_PLUS_BEFORE_KEYWORD = re.compile(r"\+(by|without|and|or|unless|on|ignoring|offset|bool)[+(]")
_RANGE_DEPENDENT = re.compile(r"\b(start|end)\s*\(\s*\)", re.IGNORECASE)


@dataclass(frozen=True)
class Address:
    server: str  # the scheme, host and port, which are all that is shown
    url: str = field(repr=False)  # of the range query API
    authorization: str | None = field(repr=False)
    query: str
    step: int  # seconds
    delay: int  # seconds by which reading stays behind the present

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (parts := _ADDRESS.fullmatch(text)):
            raise UsageError(_SHAPE)
        scheme = parts["scheme"].lower()
        port, given = int(parts["port"] or _USUAL_PORTS[scheme]), _parameters(parts["parameters"])
        query = _query(given["query"])
        if not (query and 0 < port < 2**16):
            raise UsageError(_SHAPE)
        place = f"{parts['host']}:{port}"
        prefix = re.sub(r"(/api/v1(/query(_range)?)?)?/?$", "", parts["prefix"] or "")
        return cls(
            f"{scheme}://{place}",
            f"{scheme.replace('prometheus', 'http')}://{place}{prefix}/api/v1/query_range",
            _authorization(unquote(parts["login"])) if parts["login"] else None,
            query,
            _seconds(given["step"], "step"),
            0 if given["delay"] in ("0", "0s") else _seconds(given["delay"], "delay"),
        )


def without_login(address: str) -> str:
    parts = _ADDRESS.fullmatch(address)
    return address.replace(f"{parts['login']}@", "", 1) if parts and parts["login"] else address


def _parameters(text: str) -> dict[str, str]:
    pairs = [parameter.partition("=")[::2] for parameter in _PARAMETER.findall(text)]
    given = dict(pairs)
    if len(given) < len(pairs) or given.keys() - _DEFAULTS.keys():
        raise UsageError(
            "a Prometheus address takes query, step and delay, each once. --from and --until-end "
            "say where to begin and end"
        )
    return _DEFAULTS | given


def _query(text: str) -> str:
    """`+` and `%` are PromQL's operators, unless the text shows that it was encoded."""
    is_encoded = _ESCAPE.search(text)
    is_form = is_encoded and _ONLY_WHAT_FORMS_WRITE.fullmatch(text)
    if is_form or (" " not in text and _PLUS_BEFORE_KEYWORD.search(text)):
        text = text.replace("+", " ")
    query = (unquote(text) if is_encoded else text).strip()
    if _RANGE_DEPENDENT.search(re.sub(_STRING, "", query, flags=re.VERBOSE)):
        raise UsageError("the query is asked in pieces, so it cannot use start() or end()")
    return query


def _seconds(text: str, name: str) -> int:
    with suppress(UsageError):
        if (seconds := parse_span(text, name).length) % 1 == 0:  # A bare number is seconds here.
            return int(seconds)
    raise UsageError(f"{name} in a Prometheus address must be whole seconds, such as 15s or 5m")


def _authorization(login: str) -> str:
    """`USER:PASSWORD`, or else a bearer token."""
    if ":" in login:
        return f"Basic {b64encode(login.encode(errors='surrogateescape')).decode()}"
    if not re.fullmatch("[!-~]+", login):
        raise UsageError("the login in a Prometheus address is USER:PASSWORD, or a token")
    return f"Bearer {login}"
