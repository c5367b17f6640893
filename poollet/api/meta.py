"""What all objects have in common."""

import datetime
import functools
import hashlib
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, NamedTuple, dataclass_transform

import msgspec


def schema(**keywords: object) -> Any:
    """Rules for the CRD. Decoding ignores them: another API server may know other values."""
    renamed = {
        key.replace("x_", "x-kubernetes-", 1).replace("_", "-"): v for key, v in keywords.items()
    }
    return msgspec.Meta(extra_json_schema=renamed)


def one_of(*values: str, **keywords: object) -> Any:
    return schema(enum=list(values), **keywords)


def rule(expression: str, message: str) -> Any:
    return schema(x_validations=[{"rule": expression, "message": message}])


# What an agent claims carries this label, so that one watch covers it, however large the cluster.
POOL_LABEL = "poollet.dev/pool"

# Whether a field can change, for its description. Each also holds for the fields below it.
FIXED = schema(changes="It can't change.")
READ_ONCE = schema(changes="It is read once: a later change has no effect.")
FOR_NEW_MACHINES = schema(changes="It can change, for Machines that are made afterwards.")

IMMUTABLE = schema(
    x_validations=[{"rule": "self == oldSelf", "message": "can't be changed"}],
    **FIXED.extra_json_schema,
)
TEMPLATE = schema(template=True)  # in it, what an object can't change may change
BY_NAME = schema(x_list_type="map", x_list_map_keys=["name"], maxItems=64)

DNS_NAME = re.compile(
    r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
)
DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_WORD = "[a-zA-Z0-9]([-_.a-zA-Z0-9]{0,61}[a-zA-Z0-9])?"
_LABEL_KEY = re.compile(f"({DNS_NAME.pattern}/)?{_WORD}")
_LABEL_VALUE = re.compile(f"({_WORD})?")
Time = Annotated[str, schema(format="date-time")]
EntryName = Annotated[str, schema(pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$", maxLength=253)]
Name = Annotated[str, schema(pattern=r"^([a-z0-9]([-.a-z0-9]*[a-z0-9])?)?$", maxLength=253)]


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(msgspec.field,))
class Part(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """A piece of an object."""


class Key(NamedTuple):
    """An object's namespace and name."""

    namespace: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "Key":
        """From NAMESPACE/NAME, or NAME alone."""
        namespace, _, name = text.rpartition("/")
        return cls(namespace, name)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Ref(Part):
    """The name of another object."""

    name: Name = ""
    """The name of the object."""


class Claim(Part):
    """The object that holds a NIC or a Volume."""

    name: str
    """The name of the object that holds the claim."""
    uid: str
    """Its UID, so that a later object of the same name does not inherit the claim."""


class OwnerReference(Part):
    """The object with which this one is deleted."""

    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False
    block_owner_deletion: bool = False


class ObjectMeta(Part):
    """An object's metadata."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: list[str] = []
    owner_references: list[OwnerReference] = []


class TemplateMeta(Part):
    """The metadata that a template gives."""

    name: str = ""
    """Not used, since each object is named after its owner. IronCore's tools write it."""
    namespace: str = ""
    """Not used, since each object is in its owner's namespace. IronCore's tools write it."""
    creation_timestamp: str | None = None
    """Not used. Go's clients write it into every template."""
    labels: dict[str, str] = {}
    """The labels of each object that is made."""
    annotations: dict[str, str] = {}
    """The annotations of each object that is made."""


class Requirement(Part):
    """One expression of a label selector."""

    key: str
    """The label that is tested."""
    operator: Annotated[str, one_of("In", "NotIn", "Exists", "DoesNotExist")]
    """How it is tested."""
    values: list[str] = []
    """The values for `In` and `NotIn`."""

    def selects(self, labels: Mapping[str, str]) -> bool:
        match self.operator:
            case "In":
                return labels.get(self.key) in self.values
            case "NotIn":
                return labels.get(self.key) not in self.values
            case "DoesNotExist":
                return self.key not in labels
        return self.key in labels

    @property
    def takes_values(self) -> bool:
        return self.operator in ("In", "NotIn")

    def __str__(self) -> str:
        if self.takes_values:
            return f"{self.key} {self.operator.lower()} ({','.join(self.values)})"
        return f"!{self.key}" if self.operator == "DoesNotExist" else self.key


class LabelSelector(Part):
    """Selects objects by their labels."""

    match_labels: dict[str, str] = {}
    """Labels that an object must have, with these values."""
    match_expressions: list[Requirement] = []
    """Tests on labels, all of which an object must pass."""

    def selects(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            each.selects(labels) for each in self.match_expressions
        )

    @property
    def is_well_formed(self) -> bool:
        """Only then does the API server read its text as `selects` does."""
        terms = [(key, [value]) for key, value in self.match_labels.items()]
        for each in self.match_expressions:
            terms.append((each.key, each.values if each.takes_values else [""]))
        return all(
            _LABEL_KEY.fullmatch(key) and values and all(map(_LABEL_VALUE.fullmatch, values))
            for key, values in terms
        )

    def __str__(self) -> str:
        equal = (f"{key}={value}" for key, value in sorted(self.match_labels.items()))
        return ",".join([*equal, *map(str, self.match_expressions)])


class Taint(Part):
    """Keeps from a pool whatever does not tolerate it."""

    key: str
    """The taint's name, which tolerations refer to."""
    effect: Annotated[str, one_of("NoSchedule", "NoExecute")]
    """`NoSchedule` keeps new Machines away. `NoExecute` also migrates or stops the others."""
    value: str = ""
    """A value that a toleration can ask for."""


class Toleration(Part):
    """Allows a pool in spite of a taint."""

    key: str = ""
    """The key of the taints that are tolerated. Empty, with `Exists`, for all keys."""
    operator: Annotated[str, one_of("", "Equal", "Exists")] = ""
    """`Equal`, or empty, compares the value too. `Exists` takes any value."""
    value: str = ""
    """The value that the taint must have."""
    effect: Annotated[str, one_of("", "NoSchedule", "NoExecute")] = ""
    """The effect that is tolerated. Empty for both."""

    def tolerates(self, taint: Taint) -> bool:
        is_equal = (self.key, self.value) == (taint.key, taint.value)
        is_meant = self.effect in ("", taint.effect) and self.key in ("", taint.key)
        return is_meant and (self.operator == "Exists" or is_equal)


class Object(Part):
    """A kind is named after its class, unless KIND says otherwise."""

    API_VERSION: ClassVar[str]
    PLURAL: ClassVar[str]
    KIND: ClassVar[str] = ""
    NAMESPACED: ClassVar[bool] = True
    METADATA_ONLY: ClassVar[bool] = False
    RULES: ClassVar[Any] = None  # for the CRD, about the whole object

    metadata: ObjectMeta = ObjectMeta()

    @classmethod
    def kind_name(cls) -> str:
        return cls.KIND or cls.__name__

    @classmethod
    def group(cls) -> str:
        return cls.API_VERSION.rpartition("/")[0]

    @property
    def key(self) -> Key:
        return Key(self.metadata.namespace, self.metadata.name)

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def deleting(self) -> bool:
        return bool(self.metadata.deletion_timestamp)

    @property
    def made_at(self) -> datetime.datetime:
        return datetime.datetime.fromisoformat(self.metadata.creation_timestamp or "")

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.metadata.owner_references if owner.controller), None)

    def is_controlled_by(self, owner: "Object") -> bool:
        return self.controller is not None and self.controller.uid == owner.uid

    def as_controller(self) -> OwnerReference:
        return OwnerReference(
            api_version=self.API_VERSION,
            kind=self.kind_name(),
            name=self.name,
            uid=self.uid,
            controller=True,
            block_owner_deletion=True,
        )

    def as_owner(self) -> OwnerReference:
        """What it owns is deleted with it, and does not hold it up."""
        return OwnerReference(
            api_version=self.API_VERSION, kind=self.kind_name(), name=self.name, uid=self.uid
        )

    def neighbour(self, name: str) -> Key:
        return Key(self.metadata.namespace, name)

    def __str__(self) -> str:
        return f"{self.kind_name()} {self.key}"


@functools.cache
def metadata_of(kind: type[Object]) -> type[Object]:
    """The same kind, for lists and watches that need nothing but metadata."""
    names = {"API_VERSION": kind.API_VERSION, "PLURAL": kind.PLURAL, "KIND": kind.kind_name()}
    return type(f"{kind.__name__}Metadata", (Object,), names | {"METADATA_ONLY": True})


class Need(NamedTuple):
    """An object that is looked for, and may not exist."""

    kind: type[Object]
    key: Key

    def __str__(self) -> str:
        return f"{self.kind.kind_name()} {self.key}"


def label_value(name: str) -> str:
    """An object's name may be longer than a label's value."""
    if len(name) <= 63:
        return name
    return f"{name[:46]}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def timestamp(moment: datetime.datetime | None = None, precision: str = "seconds") -> str:
    moment = moment or datetime.datetime.now(datetime.UTC)
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")
