"""Unchanged LAMMPS, Horovod and JAX. The controls are MPICH and Gloo."""

import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ALLFOLD, EXAMPLES, HERE, SCRIPTS, finish, on_allfold, on_mpich, output_of

JAX = sys.executable, HERE / "jax_offline.py"


@pytest.mark.parametrize("ranks", [2, 4])
def test_lammps_gives_mpich_s_energies(ranks):
    def energies(launcher, library):
        output = output_of(*launcher, SCRIPTS / "lmp", "-in", HERE / "melt.lammps", "-log", "none", "-nocite")
        assert f"MPI version: {library}" in output and f"on {ranks} procs" in output, output
        return np.loadtxt(re.search(r"^ *Step .*?\n(.*?)^Loop time", output, re.MULTILINE | re.DOTALL)[1].splitlines())

    expected = energies(on_mpich(ranks), "MPICH")
    assert expected.shape == (11, 5)
    # A sum of more than two numbers depends on their order.
    np.testing.assert_allclose(energies(on_allfold(ranks), "allfold"), expected, rtol=0 if ranks == 2 else 1e-13)


@pytest.mark.parametrize("ranks", [2, 3])
def test_horovod_gives_mpich_s_weights(ranks):
    conda = Path(os.environ["ALLFOLD_TEST_HOROVOD"], "bin")

    def train(launcher, library):
        results = json.loads(output_of(*launcher, conda / "python", HERE / "train_horovod.py").splitlines()[-1])
        assert results["library"] == library and len(results["ranks"]) == ranks
        return results["ranks"]

    expected, found = train(on_mpich(ranks, conda / "mpiexec"), "MPICH"), train(on_allfold(ranks), "allfold")
    for ours, theirs in zip(found, expected, strict=True):
        assert ours["losses"][-1] < ours["losses"][0] / 10
        assert ours["weights"] == found[0]["weights"] and ours["others"] == theirs["others"]
        np.testing.assert_allclose(ours["weights"], theirs["weights"], rtol=0, atol=0 if ranks == 2 else 1e-6)


@pytest.mark.parametrize(("setting", "library"), [("", "allfold"), ("gloo", "gloo")])
def test_jax_s_collectives_on_a_mesh(setting, library):
    variables = os.environ | {"JAX_CPU_COLLECTIVES_IMPLEMENTATION": setting}
    assert output_of(*on_allfold(4), *JAX, HERE / "jax_mesh.py", env=variables).count(f"120 right on {library}\n") == 4


@pytest.mark.parametrize(
    "launcher",
    [on_allfold(1), on_allfold(3), (ALLFOLD, "run", "-n", 2, "--", ALLFOLD, "mpi"), (*on_mpich(2), ALLFOLD, "mpi")],
)
def test_the_jax_example(launcher):
    ranks = launcher[launcher.index("-n") + 1]
    assert output_of(*launcher, *JAX, EXAMPLES / "with_jax.py") == f"{256 * ranks} rows on {ranks} ranks: [1. 2. 3.]\n"


def test_jax_with_its_own_arguments_beside_mpi4py():
    script = """
from mpi4py import MPI
import jax
from jax.experimental.multihost_utils import process_allgather
world, address = MPI.COMM_WORLD, "127.0.0.1:12345"
jax.distributed.initialize(
    address, world.size, world.rank, cluster_detection_method="deactivate", coordinator_bind_address=address
)
assert process_allgather(world.rank).tolist() == world.allgather(world.rank) == [0, 1]
"""
    output_of(*on_allfold(2), sys.executable, "-c", script)


@pytest.mark.parametrize(
    ("launcher", "start"),
    [
        (on_allfold(2), "initialize()"),
        ((*on_mpich(2), ALLFOLD, "mpi"), "initialize()"),
        (on_allfold(2), "initialize('localhost:12346', 2, int(os.environ['RANK']))"),
        (on_allfold(2), "initialize(coordinator_address='127.0.0.1:12347')"),
        ((*on_allfold(2), "env", "JAX_COORDINATOR_ADDRESS=127.0.0.1:12348"), "initialize()"),
    ],
)
def test_a_jax_job_on_loopback_listens_only_there(launcher, start, tmp_path):
    script = tmp_path / "listens.py"
    script.write_text(f"""
import os, subprocess, jax
from jax.distributed import initialize
{start}
assert jax.device_count() == 2
if jax.process_index() == 0:
    print(jax._src.distributed.global_state.coordinator_address, flush=True)
    subprocess.run(["ss", "--listening", "--tcp", "--numeric", "--no-header", "--processes"])
""")
    coordinator, *sockets = output_of(*launcher, *JAX, script).splitlines()
    # MPICH's launcher itself listens everywhere.
    listeners = [line.split()[3].rpartition(":") for line in sockets if not re.search("mpiexec|hydra", line)]
    assert coordinator.rpartition(":")[2] in [port for *_, port in listeners], sockets
    assert {host for host, *_ in listeners} <= {"127.0.0.1", "[::ffff:127.0.0.1]", "[::1]"}, sockets


def test_jax_names_a_dead_rank(tmp_path):
    script = tmp_path / "dies.py"
    script.write_text("""
import os, jax
from jax.experimental.multihost_utils import process_allgather
jax.distributed.initialize()
process_allgather(0)
if jax.process_index() == 1:
    os._exit(3)
process_allgather(0)
""")
    ended = finish(ALLFOLD, "run", "--mpi", "--label", "--grace", "10s", "-n", 2, "--", *JAX, script)
    assert ended.returncode == 3 and re.search(r"^\[0\] .*rank 1 \(", ended.stderr, re.MULTILINE), ended.stderr
