"""Runs a JAX program with its detection of clouds and clusters removed. Usage: jax_offline.py PROGRAM

Only the part that reads Open MPI's variables stays, since our launcher sets those. It contacts nothing.
"""

import runpy
import sys

from jax._src import clusters

clusters.ClusterEnv._cluster_types[:] = [clusters.OmpiCluster]
runpy.run_path(sys.argv[1], run_name="__main__")
