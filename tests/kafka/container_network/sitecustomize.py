"""Stands in for Docker's network, in a process that has this folder on PYTHONPATH.

PORTS maps the HOST:PORT that a container uses to a port of 127.0.0.1.
"""

import json
import os
import socket

_PORTS = json.loads(os.environ["PORTS"])
_getaddrinfo, _bind = socket.getaddrinfo, socket.socket.bind


def _on_loopback(host, port):
    return "127.0.0.1", port if host == "127.0.0.1" else _PORTS[f"{host}:{port}"]


socket.getaddrinfo = lambda host, port, *a, **k: _getaddrinfo(*_on_loopback(host, port), *a, **k)
socket.socket.bind = lambda self, address: _bind(self, _on_loopback(*address))
