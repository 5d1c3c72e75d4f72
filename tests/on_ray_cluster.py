"""Runs `python -m cl_bench` on two Ray nodes, each of one core and one pretended GPU.

Start it in a new network namespace. Each argument is one command's words, as a shell takes them.
"""

import fcntl
import os
import shlex
import socket
import struct
import subprocess
import sys
import tempfile

SET_INTERFACE_FLAGS, UP = 0x8914, 1

if __name__ == "__main__":
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    os.environ.pop("OMP_NUM_THREADS", None)
    import ray
    from ray.cluster_utils import Cluster

    here, wandb_mode = os.getcwd(), os.environ.pop("WANDB_MODE")  # noqa: PTH109
    with tempfile.TemporaryDirectory() as elsewhere:
        # The nodes start in another folder and without the driver's settings, as real ones would.
        os.chdir(elsewhere)
        node = {"num_cpus": 1, "num_gpus": 1, "object_store_memory": 10**8, "node_ip_address": "127.0.0.1"}
        cluster = Cluster(initialize_head=True, connect=True, head_node_args={**node, "include_dashboard": False})
        try:
            cluster.add_node(**node)
            print("nodes:", len(ray.nodes()))
            driver = {**os.environ, "RAY_ADDRESS": cluster.address, "WANDB_MODE": wandb_mode}
            for arguments in sys.argv[1:]:
                subprocess.run(
                    [sys.executable, "-m", "cl_bench", *shlex.split(arguments)], cwd=here, env=driver, check=True
                )
        finally:
            ray.shutdown()
            cluster.shutdown()
