"""The options of sessions and runs. Most concern ONNX Runtime's own machinery, and have no effect here."""

import dataclasses
import enum
from typing import NoReturn

from .._errors import UnsupportedError


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclasses.dataclass
class Logged:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    entries: dict[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class RunOptions(Logged):
    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        self.entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self.entries[key]


@dataclasses.dataclass
class SessionOptions(Logged):
    """Of these, a session takes the count of threads and the sizes of free dimensions."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    free_dimensions: dict[str, int] = dataclasses.field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self.entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self.entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.free_dimensions[name] = size

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise UnsupportedError(
            f"'{path}' is a library for ONNX Runtime; give the session plugins=, or use ONNX Runtime with "
            "castiron.onnxruntime_provider()"
        )


def set_default_logger_severity(level: int) -> None:
    """Castiron's notes go to the logger "castiron", which has its own level."""


def disable_telemetry_events() -> None:
    """Castiron sends none."""


def preload_dlls(*_: object, **__: object) -> None:
    """Castiron needs no library but the driver."""
