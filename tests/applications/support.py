"""Starts programs on allfold, and on MPICH."""

import subprocess
import sysconfig
from pathlib import Path

SCRIPTS = Path(sysconfig.get_path("scripts"))
ALLFOLD, MPIEXEC = SCRIPTS / "allfold", SCRIPTS / "mpiexec"
HERE = Path(__file__).parent
ROOT = HERE.parents[1]
EXAMPLES = ROOT / "examples" / "python"


def finish(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=280, check=False, **options)


def output_of(*command, **options):
    ended = finish(*command, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def example(page, language):
    """The first block in that language, on a page of the manual."""
    return output_of(ROOT / ".ci/bin/example", ROOT / "docs" / page, language)


def on_allfold(ranks):
    return ALLFOLD, "run", "--mpi", "-n", ranks, "--"


def on_mpich(ranks, mpiexec=MPIEXEC):
    return mpiexec, "-launcher", "fork", "-n", ranks
