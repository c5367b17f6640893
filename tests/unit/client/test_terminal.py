import datetime
from types import SimpleNamespace

import pytest

from iri.keys import READY
from poollet.api.meta import timestamp
from poollet.client.guest.terminal import port_timeout


@pytest.mark.parametrize(("minutes", "seconds"), [(None, 600), (0, 600), (4, 360), (600, 60)])
def test_a_closed_port_is_waited_for_longest_after_a_start(minutes, seconds):
    ready = []
    if minutes is not None:
        since = datetime.datetime.now(datetime.UTC) - datetime.timedelta(minutes=minutes)
        ready = [SimpleNamespace(type=READY, last_transition_time=timestamp(since))]
    machine = SimpleNamespace(status=SimpleNamespace(conditions=ready))
    assert port_timeout(machine) == pytest.approx(seconds, abs=30)
