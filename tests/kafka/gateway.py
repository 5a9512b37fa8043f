"""TLS and SASL PLAIN in front of the mock cluster, which has neither."""

import socket
import ssl
import struct
from contextlib import suppress
from threading import Thread

import trustme

_API_VERSIONS, _HANDSHAKE, _AUTHENTICATE = 18, 17, 36
_AUTHENTICATION_FAILED = 58


class Gateway:
    def __init__(self, mock, user, password, ca_file):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(ca_file)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(self._tls)
        self._credentials = f"\0{user}\0{password}".encode()
        self._broker = ("127.0.0.1", int(mock.servers.rpartition(":")[2]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        mock.call("broker_set_host_port", 1, "127.0.0.1", self.port)
        Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, plain):
        with (
            suppress(OSError, struct.error),
            self._tls.wrap_socket(plain, server_side=True) as client,
            socket.create_connection(self._broker) as broker,
        ):
            from_client, from_broker, trusted = client.makefile("rb"), broker.makefile("rb"), False
            while True:
                request = _receive(from_client)
                kind, version = struct.unpack_from(">hh", request)
                if kind == _HANDSHAKE:
                    answer = request[4:8] + struct.pack(">hih5s", 0, 1, 5, b"PLAIN")
                elif kind == _AUTHENTICATE:
                    trusted = request.endswith(self._credentials)
                    error = 0 if trusted else _AUTHENTICATION_FAILED
                    answer = request[4:8] + struct.pack(">hhi", error, -1, 0) + bytes(8 * version)
                elif trusted or kind == _API_VERSIONS:
                    _send(broker, request)
                    answer = _receive(from_broker)
                    answer = _with_sasl(answer, version) if kind == _API_VERSIONS else answer
                else:
                    return
                _send(client, answer)


def _receive(stream):
    return stream.read(struct.unpack(">i", stream.read(4))[0])


def _send(connection, frame):
    connection.sendall(struct.pack(">i", len(frame)) + frame)


def _with_sasl(answer, version):
    """Add the two SASL requests to the list of those that the broker knows."""
    if answer[4:6] != b"\0\0":
        return answer
    compact = version >= 3
    added = b"".join(
        struct.pack(">hhh", kind, 0, 1) + bytes(compact) for kind in (_HANDSHAKE, _AUTHENTICATE)
    )
    last = 6 if compact else 9  # the low byte of the list's length
    return answer[:last] + bytes([answer[last] + 2]) + added + answer[last + 1 :]
