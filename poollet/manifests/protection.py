"""The policies by which the API refuses to delete a protected Machine."""

from collections.abc import Iterator

from poollet.api.compute import Machine
from poollet.api.trash import PROTECTED
from poollet.manifests.build import Manifest, policy


def protection() -> Iterator[Manifest]:
    selector = {"matchLabels": {PROTECTED: "true"}}
    refusal = _refusal("oldObject.metadata.name + ' is protected'", "oldObject")
    rules, binding = policy(
        "poollet-protected", [_deletes(Machine.group(), Machine.PLURAL)], [refusal]
    )
    rules["spec"]["matchConstraints"]["objectSelector"] = selector
    yield from (rules, binding)

    # Its namespace would else stay half deleted. Each protected Machine there is a parameter.
    refusal = _refusal("'its Machine ' + params.metadata.name + ' is protected'", "params")
    rules, binding = policy(
        "poollet-protected-namespace",
        [_deletes("", "namespaces")],
        [refusal],
        paramKind={"apiVersion": Machine.API_VERSION, "kind": Machine.kind_name()},
        failurePolicy="Ignore",  # a cluster without that CRD must still delete namespaces
    )
    binding["spec"]["paramRef"] = {"selector": selector, "parameterNotFoundAction": "Allow"}
    yield from (rules, binding)


def _refusal(subject: str, machine: str) -> Manifest:
    name = f"{machine}.metadata.namespace + '/' + {machine}.metadata.name"
    message = f"{subject} + ': `poollet unprotect ' + {name} + '` ends that'"
    return {"expression": "false", "messageExpression": message, "reason": "Forbidden"}


def _deletes(group: str, plural: str) -> Manifest:
    return {
        "apiGroups": [group],
        "apiVersions": ["*"],
        "operations": ["DELETE"],
        "resources": [plural],
    }
