"""What all receivers share. An address is a secret, so no error or log shows it."""

import re
from typing import Protocol

from stream_cluster.alerts.outbox import Message, Outbox

LONGEST_TEXT = 2000

_TO_FULL_WIDTH = ord("\N{FULLWIDTH COMMERCIAL AT}") - ord("@")
_MARKUP = re.compile(
    r"""
      [<>@*`~|#$\\]
    | & (?=\#?\w+;)                      # an entity
    | (?<![^\W_]) _ | _ (?![^\W_])       # emphasis, unlike the _ inside a name
    | \] (?=[(\[:]) | : (?=//) | (?<=www) \.   # a link
    | (?<!\w) : (?=[\w+-]+:)             # an emoji
    | ^ [-+] (?=\s) | (?<=^\d) [.)] (?=\s)     # a list
    """,
    re.VERBOSE | re.IGNORECASE,
)


class DeliveryError(Exception):
    """`refused` means that trying again will not help until someone acts."""

    def __init__(
        self, cause: str, *, refused: bool = False, bad_message: bool = False, wait: float = 0
    ) -> None:
        super().__init__(cause)
        self.refused = refused
        self.bad_message = bad_message  # Another message may be taken.
        self.wait = wait  # the seconds that the receiver asked for


class Receiver(Protocol):
    @property
    def outbox(self) -> Outbox:
        """Of the kind that suits it."""

    def send(self, message: Message) -> None:
        """Return once the message is taken, or raise DeliveryError."""


def inert(text: str, longest: int = LONGEST_TEXT) -> str:
    """One line that no chat service reads as markup or a mention.

    Slack and Mattermost share no way to escape, so such characters become their full-width twins.
    """
    line = "".join(c if c.isprintable() else " " for c in text[:longest]).strip()
    return _MARKUP.sub(lambda found: chr(ord(found[0]) + _TO_FULL_WIDTH), line)


def text_with_link(message: Message, longest: int = LONGEST_TEXT) -> str:
    """All that a chat shows. The text is cut so that the link is not."""
    link = f" {message['link']}" if "link" in message else ""
    return inert(message["text"], max(longest - len(link), longest // 2)) + link
