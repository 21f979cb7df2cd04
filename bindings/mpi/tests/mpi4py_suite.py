"""Runs mpi4py's own tests, one job for each module, and prints how many passed.

Usage: mpi4py_suite.py TEST_DIR RANKS [MODULE...] -- LAUNCHER...

TEST_DIR is `test` in mpi4py's sdist. The launcher gets `-n RANKS` and the command.
With no module, it runs all but those in LEFT_OUT.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LEFT_OUT = {
    "files": "file io subclass",
    "windows": "rma rma_nb win util_sync",
    "spawning": "dynproc spawn",
    "inter-communicators": "cco_buf_inter cco_obj_inter cco_vec_inter comm_inter",
    "the fault tolerance proposal": "ulfm",
}
# The other modules' tests of files, windows and inter-communicators.
TESTS_LEFT_OUT = [
    "TestErrhandlerFile",
    "TestObjModel.testSafeFreeCreated",
    "TestMessageRMA",
    "test_util_pkl5.*Inter*",
    "testBigMPI",
]
LIMIT_SECONDS = 600
SUCCESS = re.compile(r"^Ran (\d+) tests? in .*\n\nOK(?: \(skipped=(\d+)\))?$", re.MULTILINE)


def run(tests: Path, module: str, ranks: int, launcher: list[str]) -> tuple[int, int, bool]:
    """Returns how many tests rank 0 ran and skipped, and whether every rank succeeded."""
    with tempfile.TemporaryDirectory() as logs:
        to_log = ["sh", "-c", 'exec "$@" >"$0/${PMI_RANK:-$RANK}" 2>&1', logs]
        suite = [sys.executable, str(tests / "main.py"), "--no-builddir", "-v", f"test_{module}"]
        # With NumPy, the tests of buffers take many times as long. Two ranks cover its dtypes.
        suite += ["--no-numpy"] if ranks > 2 else []
        suite += [f"-x{name}" for name in TESTS_LEFT_OUT]
        job = ["timeout", "-k", "5", str(LIMIT_SECONDS), *launcher, "-n", str(ranks), *to_log, *suite]
        ended = subprocess.run(job, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
        outputs = [path.read_text() for path in sorted(Path(logs).iterdir())]
    results = [SUCCESS.search(text) for text in outputs]
    if ended.returncode == 0 and len(results) == ranks and all(results) and results[0]:
        return int(results[0][1]), int(results[0][2] or 0), True
    failed = [text for text, result in zip(outputs, results) if not result]
    print(ended.stdout, *(text[-4000:] for text in failed[:2]), sep="\n")
    return 0, 0, False


def main() -> int:
    divider = sys.argv.index("--")
    directory, ranks, *modules = sys.argv[1:divider]
    tests = Path(directory)
    if not modules:
        left_out = " ".join(LEFT_OUT.values()).split()
        found = sorted(path.stem.removeprefix("test_") for path in tests.glob("test_*.py"))
        modules = [module for module in found if module not in left_out]
    passed, skipped, failed = 0, 0, []
    for module in modules:
        began = time.monotonic()
        ran, not_run, succeeded = run(tests, module, int(ranks), sys.argv[divider + 1 :])
        outcome = f"{ran - not_run} passed, {not_run} skipped" if succeeded else "FAILED"
        print(f"test_{module}: {outcome}, in {time.monotonic() - began:.1f} s", flush=True)
        passed, skipped = passed + ran - not_run, skipped + not_run
        failed += [] if succeeded else [module]
    print(f"{ranks} ranks, {len(modules)} modules: {passed} passed, {skipped} skipped; modules that failed: {failed}")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
