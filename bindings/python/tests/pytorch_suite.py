"""Runs PyTorch's own tests of a backend, which come with its wheel: `pytorch_suite.py [REGEX]`."""

import importlib.util
import os
import re
import sys
import unittest
from collections import Counter
from datetime import timedelta

SIZE = 3
BACKEND = "allfold"
MUST_PASS = 123
# It wants the backend's name from `ProcessGroup.name()`, which is "custom" for any backend written in Python.
KNOWN_FAILURE = "test_ddp_logging_data_cpu"

# PyTorch reads these as it is imported.
os.environ.update(WORLD_SIZE=str(SIZE), INIT_METHOD="file://", CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1")
os.environ.update(PYTORCH_PRINT_REPRO_ON_FAILURE="0")

import ranks
import torch._dynamo  # DDP imports it when first used, which would be once for each rank of each test.
import torch.distributed as dist
import torch_ranks  # noqa: F401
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
    case._barrier(timeout=ranks.LIMIT)
    common_utils.set_rng_seed()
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


def run_test(cases, name):
    if reason_to_skip(cases, name):
        return "skipped"
    try:
        outcomes = ranks.run(lambda rank: run_rank(cases, name, rank), SIZE)
    except ranks.RankFailed as failure:
        if name == KNOWN_FAILURE and "'custom'" in str(failure):
            return "failed as expected"
        print(f"FAILED {name}: {failure}", flush=True)
        return "failed"
    return "skipped" if "skipped" in outcomes else "passed"


def main(pattern=""):
    # These tests ask for 8 ranks, and need 3.
    common_distributed.skip_if_small_worldsize = lambda test: test
    as_gloo, as_mpi = load_as("gloo"), load_as("mpi")
    totals = Counter()
    for name in unittest.defaultTestLoader.getTestCaseNames(as_gloo):
        if re.search(pattern, name):
            # The all-to-all tests are marked for MPI alone, though nothing in them needs it.
            cases = as_mpi if "Only MPI supports" in reason_to_skip(as_gloo, name) else as_gloo
            totals[run_test(cases, name)] += 1
    print(f"PyTorch {torch.__version__}: {dict(totals)}")
    return totals["failed"] > 0 or totals["passed"] < (1 if pattern else MUST_PASS)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
