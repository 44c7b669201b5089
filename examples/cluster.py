"""A run on a Dask cluster, with checkpoints. Needs the `cluster` extra."""

from distributed import Client, LocalCluster
from scene import folder, imagery

import tiledroads

if __name__ == "__main__":
    print(tiledroads.estimate(imagery))
    # For a real cluster, use Client("tcp://SCHEDULER:8786") and sources that every worker can read.
    local = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    )
    with local, Client(local) as client:
        print(tiledroads.extract(imagery, client=client, work_dir=folder / "checkpoints"))
