"""What the runtime is told about the objects behind a machine, a NIC or a volume."""

import json
from collections.abc import Mapping

from iri import keys
from poollet.api.fieldpath import extract
from poollet.api.meta import Object


def downward(subject: Object, paths: Mapping[str, str]) -> dict[str, str]:
    return {keys.DOWNWARD_PREFIX + name: extract(subject.metadata, p) for name, p in paths.items()}


def labels(subject: Object, noun: str, paths: Mapping[str, str]) -> dict[str, str]:
    own = {"uid": subject.uid, "namespace": subject.metadata.namespace, "name": subject.name}
    return {f"{keys.PREFIX}{noun}-{k}": v for k, v in own.items()} | downward(subject, paths)


def attributes(
    subject: Object, noun: str, label_paths: Mapping[str, str], annotation_paths: Mapping[str, str]
) -> dict[str, str]:
    """`noun` is NIC, Network or Volume."""
    result = {f"raw{noun}Labels": compact(labels(subject, noun.lower(), label_paths))}
    if annotation_paths:
        result[f"raw{noun}Annotations"] = compact(downward(subject, annotation_paths))
    return result


def compact(value: object) -> str:
    """Byte for byte as Go writes it, or IronCore's agent would replug a device that we attached."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return text.translate({ord(c): f"\\u{ord(c):04x}" for c in "<>&\u2028\u2029"})
