"""Deletes the tickets that commands have shown to hosts. Kubernetes would keep them for a day."""

import datetime

from poollet.api.core import CertificateSigningRequest
from poollet.api.tickets import TICKET_SIGNER
from poollet.controller.framework.cluster import Cluster

_KEPT = 30.0  # seconds; a command uses its ticket at once


class Tickets:
    """The controller of the CertificateSigningRequests that are tickets."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        cluster.for_kind(
            CertificateSigningRequest,
            "ticket",
            self._reconcile,
            lambda change: change.subject.spec.signer_name == TICKET_SIGNER,
            workers=1,
        )

    async def _reconcile(self, ticket: CertificateSigningRequest) -> float | None:
        age = (datetime.datetime.now(datetime.UTC) - ticket.made_at).total_seconds()
        if age < _KEPT:
            return _KEPT - age
        await self._kube.delete(ticket)
        return None
