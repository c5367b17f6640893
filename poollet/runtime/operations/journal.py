"""The operations that are under way, a file for each. Every call blocks."""

from pathlib import Path

import msgspec
import structlog

from poollet.base.files import PRIVATE, make_dir, write_file
from poollet.runtime.operations.operation import Operation

log = structlog.get_logger()


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self) -> list[Operation]:
        operations = []
        for file in sorted(self._folder.glob("*.json")):
            try:
                operations.append(msgspec.json.decode(file.read_bytes(), type=Operation))
            except msgspec.DecodeError:
                log.warning(f"{file} is damaged, so its operation is not resumed")
        return operations

    def write(self, operation: Operation) -> None:
        make_dir(self._folder, PRIVATE)
        write_file(self._file(operation), msgspec.json.encode(operation))

    def remove(self, operation: Operation) -> None:
        self._file(operation).unlink(missing_ok=True)

    def _file(self, operation: Operation) -> Path:
        return self._folder / f"{operation.id}.json"
