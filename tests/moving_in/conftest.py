from tests.migration.conftest import cloud

__all__ = ["cloud"]
