#!/usr/bin/env python
#SBATCH --job-name=adaslic
#SBATCH --cpus-per-task=1
#SBATCH --mem=4G
#SBATCH --time=12:00:00
"""Run `adaslic batch` on workers that SLURM starts. This job holds only the scheduler.

    pip install ".[slurm]"
    sbatch deploy/slurm/cohort.sbatch --jobs 10 /shared/scans /shared/supervoxels --size 8

Other arguments go to `adaslic batch`. The partition, account and network interface come from
dask-jobqueue's configuration. If time runs out, submit the same command again.
"""

import argparse
import sys

from dask_jobqueue import SLURMCluster
from distributed import Client

from adaslic.cli import main

parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("--jobs", type=int, default=4, help="how many SLURM jobs of workers to ask for")
parser.add_argument("--job-cores", type=int, default=8, help="the cores of each")
parser.add_argument("--job-memory", default="32GiB", help="the memory of each")
parser.add_argument("--job-time", default="12:00:00", help="the time limit of each")
wanted, arguments = parser.parse_known_args()

cluster = SLURMCluster(
    cores=wanted.job_cores,
    processes=wanted.job_cores,  # writing a small scan's files holds Python's lock
    memory=wanted.job_memory,
    walltime=wanted.job_time,
    security=True,  # certificates for this run alone, since other users can reach its ports
    shared_temp_directory=".",
    scheduler_options={"dashboard_address": None, "dashboard": False},
)
with cluster, Client(cluster) as client:
    cluster.scale(jobs=wanted.jobs)
    client.wait_for_workers(1)
    code = main(["batch", *arguments])
sys.exit(code)
