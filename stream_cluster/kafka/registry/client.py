"""The few requests to a schema registry that a reader makes."""

import base64
import ssl
from collections.abc import Iterator
from http.client import HTTPException
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

import orjson

from stream_cluster.common.outage import ClientError
from stream_cluster.errors import RunError, UsageError
from stream_cluster.kafka.settings import Settings

_SETTINGS = (
    "basic_auth_user_info",
    "bearer_auth_token",
    "ssl_ca_location",
    "ssl_certificate_location",
    "ssl_key_location",
)
_PASSING_STATUSES = (404, 408, 429)  # a proxy answers 404 while nothing is behind it
_SERIALIZED = {"format": "serialized"}
_MOST_REFERENCES = 1000
_MOST_BYTES = 32 * 2**20


class UnknownSchemaError(Exception):
    """The registry says that it has no such schema."""


class RegisteredSchema(NamedTuple):
    type: str  # AVRO, PROTOBUF or JSON
    text: str
    references: dict[str, str]  # name -> where the registry has it


class RegistryClient:
    def __init__(self, url: str, settings: Settings) -> None:
        self.url, self._seconds = url, settings.connect_seconds
        given = settings.of_registry
        if unknown := given.keys() - _SETTINGS:
            known = ", ".join(f"schema_registry_{name}" for name in _SETTINGS)
            name = f"schema_registry_{min(unknown)}"
            raise UsageError(f"there is no Kafka option {name}. There are: {known}")
        self._authorization = None
        if user := given.get("basic_auth_user_info"):
            self._authorization = f"Basic {base64.b64encode(user.encode()).decode()}"
        elif token := given.get("bearer_auth_token"):
            self._authorization = f"Bearer {quote(token.strip(), safe='+/=:')}"
        try:
            self._tls = ssl.create_default_context(cafile=given.get("ssl_ca_location"))
            if certificate := given.get("ssl_certificate_location"):
                self._tls.load_cert_chain(certificate, given.get("ssl_key_location"), "")
        except OSError as error:
            raise UsageError(f"cannot load the schema registry's TLS files: {error}") from None

    def schema(self, path: str, **query: str) -> RegisteredSchema:
        """Protobuf comes as source text unless a format is named, which other types may refuse."""
        found = self._get(path, query)
        return self._get(path, query | _SERIALIZED) if found.type == "PROTOBUF" else found

    def _get(self, path: str, query: dict[str, str]) -> RegisteredSchema:
        request = Request(f"{self.url}/{path}?{urlencode(query)}".removesuffix("?"))
        if self._authorization:
            request.add_unredirected_header("Authorization", self._authorization)
        try:
            with urlopen(request, timeout=self._seconds, context=self._tls) as response:
                answer = orjson.loads(response.read(_MOST_BYTES))
            references = {
                one["name"]: f"subjects/{quote(one['subject'], safe='')}/versions/{one['version']}"
                for one in answer.get("references") or ()
            }
            return RegisteredSchema(answer.get("schemaType", "AVRO"), answer["schema"], references)
        except HTTPError as error:
            with error:
                raise self._failure(error) from None
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise RunError(
                    f"cannot trust the schema registry at {self.url}: {cause.verify_message}. "
                    "Name its CA in the Kafka option schema_registry_ssl_ca_location"
                ) from None
            raise ClientError(str(cause)) from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ClientError("its answer is not a schema") from None

    def references(self, schema: RegisteredSchema) -> list[tuple[str, RegisteredSchema]]:
        """All that a schema refers to, by name, each after those that it refers to itself."""
        seen: set[str] = set()

        def below(parent: RegisteredSchema) -> Iterator[tuple[str, RegisteredSchema]]:
            for name, path in parent.references.items():
                if name not in seen and len(seen) < _MOST_REFERENCES:
                    seen.add(name)
                    child = self.schema(path, deleted="true")  # Messages outlive their schemas.
                    yield from below(child)
                    yield name, child

        return list(below(schema))

    def _failure(self, error: HTTPError) -> Exception:
        if error.code == 404 and _has_error_code(error):
            return UnknownSchemaError()
        if error.code >= 500 or error.code in _PASSING_STATUSES:
            return ClientError(f"status {error.code}")
        advice = ". Check its credentials" if error.code in (401, 403) else ""
        return RunError(f"the schema registry at {self.url} answers {error.code}{advice}")


def _has_error_code(error: HTTPError) -> bool:
    """A registry's own codes for what it lacks are 40401, 40402, 40403 and so on."""
    try:
        return int(orjson.loads(error.read(_MOST_BYTES))["error_code"]) // 100 == 404
    except (OSError, HTTPException, ValueError, KeyError, TypeError):
        return False
