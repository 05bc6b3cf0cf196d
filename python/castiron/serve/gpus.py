"""What a deployment asks of Ray, so that its replicas get the GPUs that their plan runs on."""

import math
import re
from typing import Any

import ray

from .._engine import Engine
from .._errors import InvalidError
from .._module import _native
from .._warnings import warn, warn_of_no_gpu

# Ray counts a GPU in this many parts.
PARTS = 10_000
SMALL_SHARE = PARTS // 100
# What Ray Serve takes for num_replicas="auto".
AUTO_MAX_REPLICAS = 100


def most_replicas(deployment: dict[str, Any]) -> int:
    count, scaling = deployment.get("num_replicas"), dict(deployment.get("autoscaling_config") or {})
    fixed = AUTO_MAX_REPLICAS if count == "auto" else count or 1
    return int(scaling.get("max_replicas", fixed))


def share_of_gpu(replicas: int, gpus: int) -> float:
    """Small enough that all replicas fit, with room for other work, and large enough to spread them.

    Ray fills one GPU before it takes the next, so a share must be too large for one replica too many.
    """
    on_each = math.ceil(replicas / gpus)
    parts = SMALL_SHARE if min(replicas, gpus) == 1 else PARTS // (on_each + 1) + 1
    return min(parts, PARTS // on_each) / PARTS


def default_num_gpus(engine: Engine, replicas: int) -> float:
    """It does not open the engine, since the GPUs may be on other machines than this."""
    plan, device = engine._plan, engine._placement.device
    if not plan.has_gpu_code or device.startswith("cpu"):
        return 0
    can_use_cpu = plan.has_cpu_code and (device == "auto" or "cpu" in device)
    if ray.is_initialized():
        gpus = int(ray.cluster_resources().get("GPU", 0))
    else:
        # There is no cluster to ask yet, and a share of one GPU fits any that has one.
        gpus = 0 if can_use_cpu and _native.why_no_gpu(0) else 1
    if gpus:
        return share_of_gpu(replicas, gpus)
    if not can_use_cpu:
        raise InvalidError(
            'the plan needs a GPU, but the Ray cluster has none; build it with device="cuda,cpu", or give '
            'ray_actor_options={"num_gpus": 1} to wait for one'
        )
    warn_of_no_gpu("serving on the CPU, because Ray has no GPU")
    return 0


def with_gpus(engine: Engine, deployment: dict[str, Any]) -> tuple[Engine, dict[str, Any]]:
    """The engine for the replicas, and Ray's options for the deployment. The user's own choices stay."""
    actor = dict(deployment.get("ray_actor_options") or {})
    if "num_gpus" not in actor and not deployment.get("placement_group_bundles"):
        actor["num_gpus"] = default_num_gpus(engine, most_replicas(deployment))
    named = re.search(r"cuda:0*([1-9]\d*)", engine._placement.device)
    if named and 0 < (actor.get("num_gpus") or 0) <= 1:
        # A replica sees only the GPU that Ray gives it, as cuda:0.
        warn(
            f"Ray chooses each replica's GPU, so it may not be {named[0]}; to keep to that one, start "
            f"Ray with CUDA_VISIBLE_DEVICES={named[1]}"
        )
        device = engine._placement.device.replace(named[0], "cuda")
        engine = Engine(engine._plan, engine._placement._replace(device=device))
    return engine, deployment | {"ray_actor_options": actor}
