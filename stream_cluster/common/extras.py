"""What to say when a package that only some users need is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needed(extra: str, error_type: type[Exception] = ImportError) -> Iterator[None]:
    """Wrap the imports of an extra, so that their failure gives the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise error_type(
            f"{error.name} is not installed. It comes with stream-cluster's [{extra}] extra: "
            f'in a checkout of the project, run pip install ".[{extra}]"'
        ) from None
