"""Values framed for a schema registry. This package needs the `registry` extra."""

from stream_cluster.kafka.registry.framing import RegistryDecoder

__all__ = ["RegistryDecoder"]
