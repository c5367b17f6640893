"""A fleet's first-boot document, and the values that each Machine gets in it."""

from typing import Annotated

from poollet.api.meta import EntryName, Name, Part, Ref, one_of, schema

# In the Secrets that are generated.
RANDOM_KEY = "key"
AUTHORITY_CERTIFICATE = "tls.crt"
AUTHORITY_KEY = "tls.key"


class SecretKeyRef(Part):
    """A value from a Secret."""

    name: str
    """The name of a Secret in the same namespace."""
    key: str
    """The key in that Secret."""
    optional: bool = False
    """Whether to go on without the value if it is missing, and not wait for it."""


class FieldRef(Part):
    """A value from a field of the Machine."""

    field_path: Annotated[str, schema(enum=["metadata.name", "metadata.namespace", "metadata.uid"])]
    """The field of the Machine that gives the value."""


class MemberRef(Part):
    """A value about the Machine as a group's member."""

    field: Annotated[str, one_of("number", "address", "addresses")]
    """`number` is 0 for NAME-0, in a MachineGroup. `address` is the first of `addresses`, which
    are those of all its NICs, joined by commas."""


class GroupRef(Part):
    """A value that lists the members of a MachineGroup."""

    name: Name = ""
    """A MachineGroup in the same namespace. Without one, it is the Machine's own."""
    each: Annotated[str, schema(default="$(name)", maxLength=1024)] = "$(name)"
    """The text for each member, with its `$(name)`, `$(number)` and `$(address)` filled in."""
    separator: Annotated[str, schema(default=",", maxLength=16)] = ","
    """What stands between two members."""


class ClassRef(Part):
    """A value from a MachineClass."""

    resource: Annotated[str, schema(minLength=1, maxLength=253)]
    """`cpu`, `memory` in MiB, or a device such as `nvidia.com/gpu`, of which it may have 0."""
    name: Name = ""
    """A MachineClass. Without one, it is the Machine's own."""


class RandomKey(Part):
    """A random value, made once and kept in a Secret."""

    secret: EntryName
    """The Secret that holds it under `key`. It is made if it does not exist."""
    length: Annotated[int, schema(default=32, minimum=1, maximum=4096)] = 32
    """How many characters a new one has, from a-z and 0-9."""


class Authority(Part):
    """A certificate authority, made once and kept in a Secret."""

    secret: EntryName
    """The Secret that holds it under `tls.crt` and `tls.key`. It is made if it does not exist."""
    with_key: bool = False
    """Adds its private key, for a guest that signs."""


class Certificate(Part):
    """A certificate that such an authority signs."""

    authority: EntryName
    """The Secret of the authority that signs it, as for the value `authority`."""
    common_name: Annotated[str, schema(maxLength=253)] = ""
    """Without one, it is the Machine's name. It may refer to earlier values."""
    organization: Annotated[str, schema(maxLength=64)] = ""
    """Its organization, which Kubernetes takes for a group."""
    hosts: Annotated[list[Annotated[str, schema(maxLength=253)]], schema(maxItems=32)] = []
    """Names and addresses beside the Machine's own. They may refer to earlier values."""
    days: Annotated[int, schema(default=3650, minimum=1, maximum=7300)] = 3650
    """How long it is valid. Only replacing the Machine renews it."""


class ValueSource(Part):
    """Where a value comes from."""

    secret_key_ref: SecretKeyRef | None = None
    """Takes the value from a Secret."""
    field_ref: FieldRef | None = None
    """Takes the value from the Machine."""
    member_ref: MemberRef | None = None
    """Gives the Machine's number or addresses."""
    group_ref: GroupRef | None = None
    """Lists the members that a MachineGroup is to have now, also those that are yet to start."""
    class_ref: ClassRef | None = None
    """Gives an amount from a MachineClass."""
    load_balancer_ref: Ref | None = None
    """Gives the first address of a LoadBalancer in the same namespace."""
    random_key: RandomKey | None = None
    """Gives a key that is generated once, and is the same for all who name its Secret."""
    authority: Authority | None = None
    """Gives the certificate of an authority that is generated once, as PEM."""
    certificate: Certificate | None = None
    """Gives a new certificate for client and server, followed by its private key, as PEM."""


class Value(Part):
    """A named value for the document."""

    name: Annotated[str, schema(pattern=r"^[-._a-zA-Z][-._a-zA-Z0-9]*$", maxLength=253)]
    """The document refers to the value as `$(NAME)`."""
    value: Annotated[str, schema(maxLength=1 << 16)] = ""
    """The value's text, which may refer to earlier values."""
    value_from: Annotated[ValueSource, schema(minProperties=1, maxProperties=1)] | None = None
    """Where the value comes from, in the place of `value`."""


class Bootstrap(Part):
    """A first-boot document, with the values that are filled into it."""

    document: Annotated[str, schema(maxLength=1 << 18)]
    """Ignition's JSON, or YAML whose first line is `#cloud-config`."""
    values: Annotated[list[Value], schema(maxItems=100)] = []
    """The values that are filled into the document's strings."""
