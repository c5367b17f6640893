"""Field paths, as in Kubernetes' downward API."""

import json
import re

from poollet.api.meta import ObjectMeta

_PATH = re.compile(r"metadata\.(?:(name|namespace|uid)|(labels|annotations)(?:\['([^']+)'\])?)")


def extract(metadata: ObjectMeta, path: str) -> str:
    match = _PATH.fullmatch(path)
    if not match:
        raise ValueError(f"{path!r} is no field path like metadata.name or metadata.labels['KEY']")
    plain, entries, key = match.groups()
    if plain:
        return str(getattr(metadata, plain))
    values: dict[str, str] = getattr(metadata, entries)
    if key:
        return values.get(key, "")
    return "\n".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in sorted(values.items()))
