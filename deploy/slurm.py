#!/usr/bin/env python3
# A formatter would put a space after the "#", and sbatch would then ignore these lines.
# fmt: off
#SBATCH --job-name=tiledroads
#SBATCH --output=tiledroads-%j.log
#SBATCH --cpus-per-task=2
#SBATCH --mem=6G
#SBATCH --time=04:00:00
# fmt: on
"""Run a tiledroads command on Dask workers that are SLURM jobs.

    sbatch deploy/slurm.py --jobs 8 -- extract @scenes.txt -o roads.gpkg --work-dir work

This job holds the scheduler and the client. It submits the workers, and cancels them at its end.
"""

import argparse
import os
import signal
import subprocess
import sys

import dask
from dask_jobqueue import SLURMCluster

GIB_PER_WORKER = 2


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--jobs", type=count, default=4, help="worker jobs (4)")
    parser.add_argument("--cores", type=count, default=8, help="workers in each job (8)")
    parser.add_argument("--time", default="04:00:00", help="limit of each worker job (04:00:00)")
    parser.add_argument("--partition", help="partition of the worker jobs")
    parser.add_argument("--account", help="account that the worker jobs are charged to")
    parser.add_argument("--interface", help="network interface between the nodes, such as ib0")
    parser.add_argument("command", nargs="+", help="after --, the arguments of tiledroads")
    return parser.parse_args(arguments)


def start_cluster(options: argparse.Namespace) -> SLURMCluster:
    """A scheduler with no workers yet.

    Other users share the network and the nodes, and Dask runs code for whoever it admits. So
    every connection needs a key made for this run, and the status pages, which need none, are off.
    """
    with dask.config.set({"distributed.scheduler.http.routes": []}):
        return SLURMCluster(
            job_name="tiledroads-worker",
            queue=options.partition,
            account=options.account,
            walltime=options.time,
            cores=options.cores,
            processes=options.cores,
            memory=f"{GIB_PER_WORKER * options.cores}GiB",
            interface=options.interface,
            security=True,
            # The workers' key files: readable by their owner only, and deleted at the end.
            shared_temp_directory="~",
            scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
            job_script_prologue=["export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'"],
        )


def client_environment(cluster: SLURMCluster) -> dict[str, str]:
    """This process's environment, with the Dask settings that admit a client to the cluster."""
    keys = cluster.security.get_tls_config_for_role("client")
    return os.environ | {
        "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": keys["ca_file"],
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": keys["cert"],
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY": keys["key"],
    }


def main() -> int:
    options = parse(sys.argv[1:])
    # SLURM sends this at the time limit and on scancel. Unwinding cancels the workers.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with start_cluster(options) as cluster:
        cluster.scale(jobs=options.jobs)
        cluster.wait_for_workers(1)
        command = [*options.command, "--scheduler", cluster.scheduler_address]
        return subprocess.call(
            [sys.executable, "-m", "tiledroads", *command], env=client_environment(cluster)
        )


if __name__ == "__main__":
    sys.exit(main())
