"""The whole state that a study expects of one device. It lies in the inbox as a Fernet token under that device's key.

The key travels only inside parcels, so write access to the inbox is not enough to read or forge a desired state.
"""

from typing import Any, Literal

import msgspec
from cryptography.fernet import Fernet, InvalidToken

from sottovoce.errors import AuthenticationError
from sottovoce.storage import documents
from sottovoce.storage.erasure import Erasure
from sottovoce.storage.participants import ParticipantEntries
from sottovoce.sync.keys import compute_key_id


class DesiredState(msgspec.Struct, frozen=True):
    format: Literal[1]
    time: float  # increases with each change, so that a device can ignore an older state
    entries: ParticipantEntries  # ids, consents and erasures of the device's residents
    flagged: frozenset[int]  # the clips in which an annotator heard a name
    erasures: tuple[Erasure, ...] = ()  # of clips and spans, the device's own too: a restored card has lost them
    known_erasures: frozenset[int] = frozenset()  # the ids of those that the device need not send
    settings: dict[str, Any] = {}  # by dotted key


def get_file_name(state_key: str) -> str:
    return f"box-{compute_key_id(state_key)}.orders"


def encrypt_state(state: DesiredState, state_key: str) -> bytes:
    return Fernet(state_key).encrypt(msgspec.json.encode(state))


def decrypt_state(token: bytes, state_key: str) -> DesiredState:
    name = get_file_name(state_key)
    try:
        content = Fernet(state_key).decrypt(token)
    except InvalidToken as error:
        raise AuthenticationError(f"{name} is damaged or not signed by the study, and was ignored") from error
    return documents.decode_document(name, content, DesiredState)
