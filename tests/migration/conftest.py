import contextlib

import pytest

from tests.conftest import cluster_with_classes
from tests.lab.base import scratch_folder
from tests.lab.cloud import Cloud


@pytest.fixture(scope="module")
def cloud(request):
    """With as many sites as the module's SITES."""
    with scratch_folder() as folder, contextlib.ExitStack() as stack:
        cluster = stack.enter_context(cluster_with_classes(folder / "cluster"))
        cloud = Cloud(folder, cluster, stack, request.module.SITES, cpu_overcommit=16)
        stack.callback(lambda: print(cloud.controller.log))
        yield cloud
        cloud.assert_no_tracebacks()
