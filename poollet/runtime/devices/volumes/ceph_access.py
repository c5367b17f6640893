"""How a Ceph image is reached, from what a Volume says."""

import re

from iri.v1alpha1 import machine_pb2 as iri
from poollet.ceph.client import WORD, Client
from poollet.ceph.image import RbdImage
from poollet.runtime.model.validation import quoted, require

_IMAGE = re.compile(rf"{WORD}/{WORD}", re.ASCII)


def image_behind(connection: iri.VolumeConnection) -> RbdImage:
    name = connection.attributes.get("image", "")
    require(_IMAGE.fullmatch(name), f"its attribute image is {quoted(name)}, not POOL/NAME")
    client = Client.of(connection.attributes.get("monitors", ""), connection.secret_data)
    return RbdImage(client, name, connection.encryption_data.get("encryptionKey"))


def missing_keys(connection: iri.VolumeConnection) -> str:
    image = image_behind(connection)
    if connection.secret_data and not (image.client.user and image.client.key):
        return "its Secret needs both userID and userKey"
    if connection.encryption_data and not image.passphrase:
        return "its encryption Secret has no encryptionKey"
    return ""
