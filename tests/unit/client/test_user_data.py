import gzip

import pytest

from poollet.base.errors import Fatal
from poollet.client.launching.user_data import default_user_in, parts_of, text_of

CLEAN = "#cloud-config\nuser: {name: zoë}\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        gzip.compress(f"\n---\n{CLEAN}".encode(), mtime=0),
    ],
)
def test_a_file_reads_alike_however_it_was_saved(saved):
    assert text_of(saved, "file") == CLEAN
    assert default_user_in(parts_of(CLEAN, "file")) == "zoë"


def test_what_cloud_init_would_skip_is_refused():
    with pytest.raises(Fatal, match="file must start with #cloud-config"):
        parts_of("user: zoë\n", "file")
