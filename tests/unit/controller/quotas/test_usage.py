from collections import Counter

import pytest

from poollet.api.quotas import STORAGE
from poollet.controller.quotas.usage import OverQuota, require_countable, require_fit, usage_of
from tests.unit.controller.objects import running


def with_disk(**disk):
    return running("web", volumes=[{"name": "root", "localDisk": disk}])


def test_the_trash_counts_and_what_takes_no_more_always_fits():
    one = usage_of(with_disk(sizeLimit="1Gi"), None)
    require_fit({STORAGE: 2 << 30}, one, one)
    require_fit({STORAGE: 1}, one, Counter())
    with pytest.raises(OverQuota, match="with 1Mi in the trash"):
        require_fit({STORAGE: 2 << 30}, one, one, trash=1 << 20)


def test_a_disk_is_never_larger_than_it_is_counted():
    with pytest.raises(OverQuota, match="needs a sizeLimit"):
        require_countable(with_disk(image="debian"), None, {STORAGE: 1})
    with pytest.raises(OverQuota, match="can't shrink"):
        require_countable(with_disk(sizeLimit="1Gi"), with_disk(sizeLimit="2Gi"), {STORAGE: 1})
