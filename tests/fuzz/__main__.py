"""`python -m tests.fuzz SECONDS [TARGET]` runs a coverage-guided fuzzer on each parser."""

import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["iri", "poollet"], exclude=["iri.v1alpha1"]):
    from tests.fuzz.targets import TARGETS

seconds, *chosen = sys.argv[1:]
if not chosen:
    runs = [
        subprocess.run([sys.executable, "-m", "tests.fuzz", seconds, t.__name__]) for t in TARGETS
    ]
    sys.exit(any(run.returncode for run in runs))

target = next(each for each in TARGETS if each.__name__ == chosen[0])
with tempfile.TemporaryDirectory() as name:
    corpus = Path(name, "corpus")
    corpus.mkdir()
    (corpus / "sound").write_bytes(TARGETS[target])
    limits = f"-max_total_time={seconds}", "-timeout=5", "-verbosity=0", "-print_final_stats=1"
    atheris.Setup(
        [sys.argv[0], *limits, f"-artifact_prefix={name}/", str(corpus)],
        lambda data: target(data, Path(name)),
    )
    atheris.Fuzz()
