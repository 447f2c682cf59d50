"""Gives libraries the job's ranks, address and port where they read them from no variable. It must work in Python 3.6.

Each adapt_ function takes the module that on_import.py lists for it. What the user passed to the library stays as it is.
"""

import functools
import os
import socket
import sys
from argparse import Namespace
from typing import Any


def node_count() -> int:
    """Returns how many nodes train together. An elastic job has no such number, and counts as 0."""
    text = os.environ.get("PET_NNODES", "1")
    return int(text) if text.isdigit() else 0


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def main_port() -> int:
    """On one node each launch takes a port of its own, since a job may run several side by side."""
    return free_port() if node_count() == 1 else int(os.environ.get("MASTER_PORT") or free_port())


def has_outside_peers(address_flag: str) -> bool:
    """A job on one node that is given an address may be joining machines that expect the default port."""
    return node_count() == 1 and any(word.replace("_", "-").startswith(address_flag) for word in sys.argv)


def notice(text: str) -> None:
    print("stint: " + text, file=sys.stderr)


def adapt_torchrun(_: Any) -> None:
    """Older releases use port 29500 even on one node."""
    if not has_outside_peers("--master-addr"):
        os.environ.setdefault("PET_MASTER_PORT", str(main_port()))


def adapt_accelerate(utils: Any) -> None:
    parse = utils.CustomArgumentParser.parse_args

    def parse_and_complete(*given: Any, **named: Any) -> Any:
        args = parse(*given, **named)
        if hasattr(args, "machine_rank") and hasattr(args, "training_script"):
            complete_accelerate_launch(args)
        return args

    utils.CustomArgumentParser.parse_args = parse_and_complete


def complete_accelerate_launch(args: Namespace) -> None:
    """Fills in the flags that say where the nodes are. A config file cannot know that, so these replace its values."""
    from accelerate.commands.config import config_args

    has_default = os.path.isfile(config_args.default_config_file) and not args.cpu
    config = config_args.load_config_from_file(args.config_file) if args.config_file or has_default else None
    if getattr(config, "compute_environment", "LOCAL_MACHINE") != "LOCAL_MACHINE":
        return
    if getattr(args, "mpirun_hostfile", None) or getattr(config, "mpirun_config", None):
        return
    if node_count() <= 1 or args.num_machines == 1:
        machines = args.num_machines or getattr(config, "num_machines", 1)
        if machines == 1 and args.main_process_port is None and getattr(config, "main_process_port", None) is None:
            args.main_process_port = main_port()
        return
    args.num_processes = count_accelerate_processes(args, config)
    placement = {
        "num_machines": node_count(),
        "machine_rank": int(os.environ["NODE_RANK"]),
        "main_process_ip": os.environ["MASTER_ADDR"],
        "main_process_port": main_port(),
        "deepspeed_multinode_launcher": "standard",  # the others need ssh
    }
    for name, value in placement.items():
        if getattr(args, name) is None:
            setattr(args, name, value)
            args.nondefault = {name, *getattr(args, "nondefault", ())}
    choose_accelerate_launcher(args, config)


def count_accelerate_processes(args: Namespace, config: Any) -> int:
    """Returns the number for all nodes together."""
    nodes = args.num_machines or node_count()
    each = os.environ.get("PET_NPROC_PER_NODE", "")
    total: int | None = args.num_processes
    if total is None and getattr(config, "num_processes", 0) > 0:
        return int(max(config.num_processes // config.num_machines, 1) * nodes)
    if total is None:
        return nodes * (int(each) if each.isdigit() else 1)
    if args.num_machines is None and str(total) == each:
        notice(f"--num_processes {total} fills one node, so each of the {nodes} nodes runs that many: add --num_machines {nodes} to make it the total")
        return nodes * total
    if total % nodes:
        sys.exit(f"stint: --num_processes {total} counts the processes of all {nodes} nodes: give a multiple of {nodes}, or leave it out")
    return total


def choose_accelerate_launcher(args: Namespace, config: Any) -> None:
    """Accelerate gives processes their ranks only with several GPUs on a node. Otherwise each node would train alone."""
    from accelerate import utils

    flags = ("multi_gpu", "tpu", "use_deepspeed", "use_fsdp", "use_megatron_lm")
    if any(getattr(args, flag) for flag in flags):
        return
    if not args.cpu and getattr(config, "distributed_type", "NO") not in ("NO", "MULTI_CPU"):
        return
    kinds = ("cuda", "xpu", "npu", "hpu", "mlu", "musa", "sdaa", "neuron", "torch_xla")
    has_device = any(getattr(utils, f"is_{kind}_available", bool)() for kind in kinds)
    if args.cpu or getattr(config, "use_cpu", False) or not has_device:
        os.environ["ACCELERATE_USE_CPU"] = "true"
        if config is None:
            args.mixed_precision = args.mixed_precision or "no"
    args.cpu = False
    args.multi_gpu = True  # it only selects torchrun


def adapt_fabric_run(cli: Any) -> None:
    if has_outside_peers("--main-address"):
        return
    defaults: dict[str, object] = {"main_port": main_port()}
    if node_count() > 1:
        defaults.update(num_nodes=node_count(), node_rank=int(os.environ["NODE_RANK"]), main_address=os.environ["MASTER_ADDR"])
    for option in cli._run.params:
        if option.name in defaults:
            option.default = defaults[option.name]


def adapt_lightning(environments: Any) -> None:
    if "SLURM_JOB_ID" in os.environ and "SLURM_NTASKS" not in os.environ:
        # It would advise srun, and name its log folder after Slurm's job, which all attempts share.
        environments.SLURMEnvironment._validate_srun_used = staticmethod(lambda: None)
        environments.SLURMEnvironment.job_id = staticmethod(lambda: None)
        if "RANK" not in os.environ and "LOCAL_RANK" not in os.environ:
            from lightning_utilities.core.rank_zero import rank_zero_only

            rank_zero_only.rank = 0  # It would take SLURM_PROCID, and a node that trains by itself would log nothing.
    environments.LightningEnvironment.validate_settings = check_lightning_nodes


def check_lightning_nodes(environment: Any, num_devices: int, num_nodes: int) -> None:
    """Lightning calls this before it starts its processes. With another count than the job's, they would wait for half an hour."""
    nodes = node_count()
    if nodes == 0 or nodes == num_nodes or environment.creates_processes_externally:
        return
    if num_nodes == 1:
        notice(f"Lightning has num_nodes=1, so each of the job's {nodes} nodes trains by itself: set num_nodes={nodes} to train one model")
        for name in ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK", "PET_NNODES"):
            os.environ.pop(name, None)
    elif nodes > 1 or "MASTER_ADDR" not in os.environ:
        raise ValueError(f"Lightning has num_nodes={num_nodes}, and the job has {nodes}: change num_nodes, or pass --nodes {num_nodes} to stint")


def adapt_jax_clusters(clusters: Any) -> None:
    class Stint(clusters.ClusterEnv):
        """Names no local process, so each process keeps all of its node's GPUs."""

        name = "stint"

        @classmethod
        def is_env_present(cls) -> bool:
            launched_by_user = "SLURM_NTASKS" in os.environ or "OMPI_COMM_WORLD_SIZE" in os.environ
            return not launched_by_user and not getattr(clusters.cluster, "running_in_cloud_tpu_vm", False)

        @classmethod
        def get_coordinator_address(cls, *_: Any, **named: Any) -> str:
            address = os.environ.get("JAX_COORDINATOR_ADDRESS")
            if not address:
                address = f"127.0.0.1:{named.get('override_coordinator_port') or free_port()}"
                os.environ.setdefault("JAX_COORDINATOR_BIND_ADDRESS", address)
            return address

        @classmethod
        def get_process_count(cls) -> int:
            return int(os.environ.get("JAX_NUM_PROCESSES", "1"))

        @classmethod
        def get_process_id(cls) -> int:
            return int(os.environ.get("JAX_PROCESS_ID", "0"))

    # Defining it has put it last, and the first that is present counts.
    known = clusters.ClusterEnv._cluster_types
    known.insert(0, known.pop())


def adapt_jax_gloo(lib: Any) -> None:
    """JAX has a Gloo of its own for CPUs, which does not read GLOO_SOCKET_IFNAME."""
    interface = os.environ.get("GLOO_SOCKET_IFNAME", "").split(",")[0]
    native = getattr(lib, "_jax", None) or getattr(lib, "xla_extension", None)
    if interface and native is not None and hasattr(native, "make_gloo_tcp_collectives"):
        native.make_gloo_tcp_collectives = functools.partial(native.make_gloo_tcp_collectives, interface=interface)


def adapt_dask(client: Any) -> None:
    """Scripts for Oracle's ADS often write the scheduler's port as 8786, which two jobs on a machine could not share."""
    host = os.environ.get("SCHEDULER_IP")
    scheduler = os.environ.get("DASK_SCHEDULER_ADDRESS")
    if not host or not scheduler:
        return
    aliases = [f"{scheme}{host}:{port}" for scheme in ("", "tcp://", "tls://") for port in ("8786", os.environ.get("SCHEDULER_PORT"))]
    connect = client.Client.__init__

    @functools.wraps(connect)
    def connect_to_job(self: Any, address: Any = None, *given: Any, **named: Any) -> None:
        connect(self, scheduler if address in aliases else address, *given, **named)

    client.Client.__init__ = connect_to_job
