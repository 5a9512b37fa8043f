"""A small schema registry on loopback: enough for confluent-kafka's serializers, and a reader."""

import base64
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, unquote, urlsplit
from uuid import UUID


class Registry:
    def __init__(self):
        self.schemas = []  # an id is one more than the place here
        self.subjects = {}
        self.credentials = None  # USER:PASSWORD, if they are required
        self.fault = None  # a status to answer with, or "drop" to close the connection
        self.faults_served = 0
        self.hidden = set()  # ids that are denied as Karapace does it: as if there were none
        self.deleted = set()  # subjects that are found only with deleted=true
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def client(self):
        from confluent_kafka.schema_registry import SchemaRegistryClient  # not for benchmarks

        return SchemaRegistryClient({"url": self.url, "max.retries": 0})

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, path, posted):
        match path:
            case ["subjects", subject, *_] if posted:
                if posted not in self.schemas:
                    self.schemas.append(posted)
                versions, id_ = (
                    self.subjects.setdefault(subject, []),
                    self.schemas.index(posted) + 1,
                )
                versions += [] if id_ in versions else [id_]
                return self._described(id_) | {
                    "subject": subject,
                    "version": versions.index(id_) + 1,
                }
            case ["subjects", subject, "versions", version]:
                id_ = self.subjects[subject][int(version) - 1]
                return self._described(id_) | {"subject": subject, "version": int(version)}
            case ["schemas", "ids", id_]:
                return self._described(int(id_))
            case ["schemas", "guids", guid]:
                return self._described(UUID(guid).int)
        raise LookupError

    def _described(self, id_):
        schema = dict(enumerate(self.schemas, 1))[id_]
        return schema | {"id": id_, "guid": str(UUID(int=id_))}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server.registry
        posted = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if fault := registry.fault:
            registry.faults_served += 1
            return None if fault == "drop" else self._send(fault, {})
        if registry.credentials:
            expected = f"Basic {base64.b64encode(registry.credentials.encode()).decode()}"
            if self.headers.get("Authorization") != expected:
                return self._send(401, {"error_code": 401, "message": "Unauthorized"})
        path = [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]
        query = parse_qs(urlsplit(self.path).query)
        try:
            answer = registry.answer(path, posted and json.loads(posted))
        except LookupError:
            answer = None
        is_deleted = path[1] in registry.deleted and query.get("deleted") != ["true"]
        if not answer or is_deleted or answer["id"] in registry.hidden:
            return self._send(404, {"error_code": 40403, "message": "Schema not found"})
        is_protobuf = answer.get("schemaType") == "PROTOBUF"
        if not posted and "format" in query and not is_protobuf:  # as Apicurio does
            return self._send(400, {"error_code": 400, "message": "Invalid format"})
        if not posted and is_protobuf and query.get("format") != ["serialized"]:
            answer |= {"schema": 'syntax = "proto3";'}
        return self._send(200, answer)

    do_POST = do_GET

    def _send(self, status, answer):
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
