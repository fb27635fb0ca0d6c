"""A real cluster of a head and a worker node, until standard input ends. A line there kills the worker node."""

import sys

from ray.cluster_utils import Cluster

if __name__ == "__main__":
    port, gpus, head_cpus = map(int, sys.argv[1:])
    quick_to_notice = {"health_check_period_ms": 500, "health_check_failure_threshold": 4}
    head = {
        "dashboard_agent_listen_port": 0,
        "num_cpus": head_cpus,
        "num_gpus": 0,
        "include_dashboard": port > 0,
        "dashboard_port": port,
    }
    cluster = Cluster(initialize_head=True, head_node_args={**head, "_system_config": quick_to_notice})
    node = cluster.add_node(dashboard_agent_listen_port=0, num_cpus=2, num_gpus=gpus)
    print(f"ready {cluster.address} {node.node_id}", flush=True)
    for _ in sys.stdin:
        cluster.remove_node(node, allow_graceful=False)
    cluster.shutdown()
