"""The parts that `poollet manifests` prints. Each applies by itself to an empty cluster."""

from poollet.manifests.build import Manifest
from poollet.manifests.controller import controller
from poollet.manifests.crds import crds, own_crds
from poollet.manifests.monitoring import monitoring
from poollet.manifests.rbac import own_namespace, rbac
from poollet.manifests.users import user_roles
from poollet.manifests.workloads import agent


def manifests_of(part: str, namespace: str, image: str, *, narrow: bool = False) -> list[Manifest]:
    has_controller = narrow or part == "all"
    rights = [*rbac(namespace, has_controller=has_controller)]
    parts = {
        "crds": crds(),
        # Not with the controller, whose removal would then delete every fleet's Machines.
        "own-crds": own_crds(),
        "rbac": rights,
        "roles": [*user_roles()],
        "agent": [*rights, *agent(namespace, image, has_controller=has_controller)],
        "controller": [own_namespace(namespace), *controller(namespace, image)],
        "monitoring": [own_namespace(namespace), *monitoring(namespace)],
    }
    # Without monitoring, which needs the Prometheus operator's CRDs.
    chosen = ("crds", "agent", "controller") if part == "all" else (part,)
    listed = [each for name in chosen for each in parts[name]]
    return [each for index, each in enumerate(listed) if each not in listed[:index]]
