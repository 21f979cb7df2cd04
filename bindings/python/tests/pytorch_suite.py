"""Runs PyTorch's own tests of a backend, which come with its wheel: `pytorch_suite.py MODE [REGEX]`.

The mode `allfold` asks for the backend by that name, `replaced` asks for Gloo with ALLFOLD_REPLACE_GLOO set, and
`gloo` runs Gloo itself, for comparison.
"""

import importlib.util
import os
import re
import sys
import unittest
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

SIZE = 3
AT_ONCE = 3  # The tests sleep for most of their time.
SUITES = {}
MODE = sys.argv[1]
BACKEND = {"allfold": "allfold", "replaced": "gloo", "gloo": "gloo"}[MODE]
MUST_PASS = {(2, 6): 125, (2, 8): 125, (2, 11): 123, (2, 14): 123, (2, 16): 123}
# It wants the backend's name from C++, where only Gloo's class may be called "gloo".
KNOWN_FAILURE = "test_ddp_logging_data_cpu"

# PyTorch reads these as it is imported.
os.environ.update(WORLD_SIZE=str(SIZE), INIT_METHOD="file://", CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1")
os.environ.update(PYTORCH_PRINT_REPRO_ON_FAILURE="0", ALLFOLD_REPLACE_GLOO=str(MODE == "replaced"))

import ranks
import torch._dynamo  # DDP imports it when first used, which would be once for each rank of each test.
import torch.distributed as dist
import torch_ranks
from torch.testing._internal import common_distributed, common_utils


class AlsoGloo(str):
    """Our name, which also takes the suite's branches for Gloo."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other):
        return other in (BACKEND, "gloo")

    def __ne__(self, other):
        return other not in (BACKEND, "gloo")


def load_as(backend):
    """A copy of the suite that has admitted the tests meant for `backend`, and runs them on ours."""
    os.environ["BACKEND"] = backend
    origin = importlib.util.find_spec("torch.testing._internal.distributed.distributed_test").origin
    spec = importlib.util.spec_from_file_location(f"suite_as_{backend}", origin)
    suite = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(suite)
    os.environ["BACKEND"] = BACKEND
    suite.BACKEND = AlsoGloo(BACKEND)
    return type("Case", (suite.TestDistBackend, suite.DistributedTest._DistTestBase), {"suite": suite})


def reason_to_skip(cases, name):
    test = getattr(cases, name)
    return getattr(test, "__unittest_skip_why__", None) or getattr(test, "_skipped_reason", "")


def run_rank(cases, name, rank):
    suite, case = cases.suite, cases(name)
    for directory in ("barrier", "test_dir"):
        os.makedirs(f"{rank.directory}/{directory}", exist_ok=True)
    os.environ["TEMP_DIR"] = rank.directory
    os.environ["INIT_METHOD"] = suite.INIT_METHOD = f"file://{rank.directory}/second_store"
    case.rank, case.file_name = rank.id, f"{rank.directory}/store"
    timeout = timedelta(seconds=suite.CUSTOM_PG_TIMEOUT.get(name, suite.default_pg_timeout))
    dist.init_process_group(BACKEND, case.init_method, timeout, rank.size, rank.id)
    assert torch_ranks.backend_name() == ("gloo" if MODE == "gloo" else "allfold")
    case._barrier(timeout=ranks.LIMIT)
    common_utils.set_rng_seed(1234)
    try:
        getattr(case, name)()
    except unittest.SkipTest:
        return "skipped"
    except SystemExit as stop:
        if any(stop.code == skip.exit_code for skip in common_distributed.TEST_SKIPS.values()):
            return "skipped"
        raise
    case._barrier(wait_for=rank.size, timeout=ranks.LIMIT)
    dist.destroy_process_group()
    return "passed"


def run_test(name):
    # The all-to-all tests are marked for MPI alone, though nothing in them needs it.
    cases = SUITES["mpi" if "Only MPI supports" in reason_to_skip(SUITES["gloo"], name) else "gloo"]
    if reason_to_skip(cases, name):
        return "skipped"
    try:
        outcomes = ranks.run(lambda rank: run_rank(cases, name, rank), SIZE)
    except ranks.RankFailed as failure:
        if name == KNOWN_FAILURE and re.search("'(custom|allfold)'", str(failure)):
            return "failed as expected"
        print(f"FAILED {name}: {failure}", flush=True)
        return "failed"
    return "skipped" if "skipped" in outcomes else "passed"


def main(pattern=""):
    # These tests ask for 8 ranks, and need 3.
    common_distributed.skip_if_small_worldsize = lambda test: test
    SUITES.update(gloo=load_as("gloo"), mpi=load_as("mpi"))
    names = [name for name in unittest.defaultTestLoader.getTestCaseNames(SUITES["gloo"]) if re.search(pattern, name)]
    with ProcessPoolExecutor(AT_ONCE, ranks.FORK) as pool:
        totals = Counter(pool.map(run_test, names))
    print(f"PyTorch {torch.__version__}, {MODE}: {dict(totals)}")
    if MODE == "gloo":
        return False
    return totals["failed"] > 0 or totals["passed"] < (1 if pattern else MUST_PASS.get(torch_ranks.VERSION, 1))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[2:]))
