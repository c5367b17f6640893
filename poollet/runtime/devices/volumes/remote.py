"""What every driver of a remote volume has in common. Its defaults refuse what it may ignore."""

from abc import abstractmethod
from collections.abc import Mapping

from iri.identity import Message
from iri.v1alpha1 import machine_pb2 as iri
from poollet.runtime.devices.driver import Driver
from poollet.runtime.model.validation import require

_OF_THE_AGENT = ("rawVolumeLabels", "rawVolumeAnnotations")


class RemoteVolumes(Driver):
    """The base of such a driver."""

    DECRYPTS = False  # whether `prepare` uses the connection's `encryption_data`

    @abstractmethod
    def check_connection(self, connection: iri.VolumeConnection) -> None:
        """Raises `Invalid` for attributes or keys that can never work."""

    def location(self, attributes: Mapping[str, str]) -> Mapping[str, str]:
        """The attributes that say which disk it is. They can't change while it is attached."""
        return {name: value for name, value in attributes.items() if name not in _OF_THE_AGENT}

    def check(self, message: Message) -> None:
        assert isinstance(message, iri.Volume)
        is_encrypted = bool(message.connection.encryption_data)
        require(self.DECRYPTS or not is_encrypted, "its driver can't open an encrypted volume")
        self.check_connection(message.connection)

    def check_update(self, old: Message, new: Message) -> None:
        assert isinstance(old, iri.Volume)
        assert isinstance(new, iri.Volume)
        require(
            self.location(old.connection.attributes) == self.location(new.connection.attributes),
            "its attributes may name another disk now: give it a new handle, which replugs it",
        )
