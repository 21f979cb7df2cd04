"""The wheel's MPI library takes MPICH's place, however a program finds that. And the examples run."""

import os
import shutil
import sys
from pathlib import Path

import allfold
import pytest
from support import ALLFOLD, EXAMPLES, HERE, SCRIPTS, example, finish, on_allfold, on_mpich, output_of

PACKAGE = Path(allfold.__file__).parent


def build(source, path):
    """Like conda's programs, it has an RPATH, which the loader puts before LD_LIBRARY_PATH."""
    mpich = SCRIPTS.parent
    rpath = f"-Wl,--disable-new-dtags,-rpath,{mpich}/lib"
    output_of("cc", "-xc", "-", "-o", path, f"-I{mpich}/include", f"-L{mpich}/lib", "-lmpi", rpath, input=source)
    return path


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build((HERE / "sum.c").read_text(), tmp_path_factory.mktemp("program") / "sum")


def test_the_manual_s_mpi_program(tmp_path):
    program = build(example("mpi.md", "c"), tmp_path / "sum")
    assert output_of(*on_allfold(4), program) == "the ranks add up to 6\n"


def test_a_program_with_an_rpath(program):
    assert output_of(*on_mpich(3), program).startswith("3 on MPICH")
    assert output_of(*on_allfold(3), program).startswith("3 on allfold")


def test_under_another_launcher_or_none(program):
    assert output_of(*on_mpich(3), ALLFOLD, "mpi", program).startswith("3 on allfold")
    assert output_of(ALLFOLD, "run", "-n", 3, "--", ALLFOLD, "mpi", program).startswith("3 on allfold")
    assert output_of(ALLFOLD, "mpi", program).startswith("0 on allfold")


def test_a_library_whose_path_has_a_space(program, tmp_path):
    copy = shutil.copytree(PACKAGE / "lib", tmp_path / "a directory")
    variables = os.environ | {"ALLFOLD_MPI_PATH": str(copy)}
    assert output_of(*on_allfold(2), program, env=variables).startswith("1 on allfold")


def test_importing_allfold_leaves_a_program_on_its_own_mpi():
    script = "import allfold; from mpi4py import MPI; print(MPI.Get_library_version())"
    assert output_of(*on_mpich(1), sys.executable, "-c", script).startswith("MPICH")


def test_only_the_launcher_turns_on_the_hook_for_jax():
    script = "import sys; print('_allfold_autoload.jax' in sys.modules)"
    assert output_of(*on_allfold(1), sys.executable, "-c", script) == "True\n"
    assert output_of(ALLFOLD, "run", "-n", 1, "--", sys.executable, "-c", script) == "False\n"


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_mpi4py_example(ranks):
    ended = finish(*on_allfold(ranks), sys.executable, EXAMPLES / "with_mpi4py.py")
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, f"{ranks} ranks on allfold: 3.14159265\n", "")


def test_the_lightgbm_example():
    output = output_of(ALLFOLD, "run", "-n", 2, "--", sys.executable, EXAMPLES / "with_lightgbm.py")
    assert output.endswith("20 trees from 4000 rows\n")


def test_the_manual_s_use_of_lightgbm():
    data = "import numpy; x = numpy.random.default_rng(0).normal(size=(200, 3)); y = x[:, 0] > 0\n"
    result = "print('rows:', model.dump_model()['tree_info'][0]['tree_structure']['internal_count'])"
    script = data + example("frameworks.md", "python") + result
    lines = output_of(ALLFOLD, "run", "-n", 2, "--label", "--", sys.executable, "-c", script).splitlines()
    assert {"[0] rows: 400", "[1] rows: 400"} <= set(lines)
