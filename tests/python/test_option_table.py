"""Walks the table of options through the command line, C, C++ and Python. All four must do the same."""

import importlib
import inspect
import os
import shutil
import string
import subprocess
from pathlib import Path
from typing import NamedTuple

import cli_models
import numpy as np
import onnx
import pytest
from conftest import PROGRAM, Program
from test_package import output_of, package  # noqa: F401

ONES = np.ones((2, 4), np.float32)


class Case(NamedTuple):
    """A value as text, in Python, and in C++. `refused` has words of the error, if one is due."""

    text: str
    python: object
    cpp: str
    needs: tuple[str, ...] = ()
    refused: str = ""
    writes: bool = False


INT8 = ("precision", "calibrate")
BUILDING = {
    "device": Case("cuda:99", "cuda:99", 'device = "cuda:99"', refused="GPU"),
    "threads": Case("3", 3, "threads = 3"),
    "plugin": Case("absent.so", ["absent.so"], 'plugins = {"absent.so"}', refused="absent"),
    "shape": Case(
        "x=1x4,2x4,8x4", {"x": ((1, 4), (2, 4), (8, 4))}, 'shapes = {{"x", {1, 4}, {2, 4}, {8, 4}}}'
    ),
    "input": Case("x", ["x"], 'inputs = {"x"}'),
    "output": Case("product", ["product"], 'outputs = {"product"}'),
    "constant": Case("x=1,2,3,4", {"x": [1, 2, 3, 4]}, 'constants = {{"x", "1,2,3,4"}}'),
    "state": Case("Absent=x", {"Absent": "x"}, 'states = {{"Absent", "x"}}', refused="'Absent'"),
    "signature": Case("serve", "serve", 'signature = "serve"', refused="SavedModel"),
    "tag": Case("serve", ["serve"], 'tags = {"serve"}', refused="SavedModel"),
    "external-data": Case("../weights", Path("../weights"), 'external_data = "../weights"'),
    "io-format": Case("x=fp16", {"x": "fp16"}, 'io_formats = {{"x", DType::kF16}}'),
    "io-mean": Case("x=1,2,3,4", {"x": [1, 2, 3, 4]}, 'io_means = {{"x", {1, 2, 3, 4}}}'),
    "io-scale": Case("y=1/8", {"y": 0.125}, 'io_scales = {{"y", {0.125}}}'),
    "precision": Case("int8", "int8", "precision = Precision::kInt8", ("calibrate",)),
    "layer-precision": Case("*=bf16", {"*": "bf16"}, 'layer_precisions = {{"*", Precision::kBf16}}'),
    "weights": Case("int4", "int4", "weights = WeightFormat::kInt4"),
    "layer-weights": Case("*=fp8", {"*": "fp8"}, 'layer_weights = {{"*", WeightFormat::kFp8}}'),
    "sparsity": Case("force", "force", "sparsity = Sparsity::kForce"),
    "max-error": Case("0.25", 0.25, "max_error = 0.25", INT8),
    "calibrate": Case("../ones.npy", [ONES], "samples = ones", ("precision",)),
    "calibration-method": Case("mse", "mse", "calibration.method = Calibration::Method::kMse", INT8),
    "calibration-cache": Case(
        "absent", "absent", 'calibration.cache = "absent"', ("precision",), refused="absent"
    ),
    "calibration-range": Case("x=2.5", {"x": 2.5}, 'calibration.ranges = {{"x", 2.5}}', INT8),
    "save-calibration": Case("ranges", "ranges", 'calibration.save_cache = "ranges"', INT8, writes=True),
    "refittable": Case("true", True, "refittable = true"),
    "strip-weights": Case("true", True, "strip_weights = true"),
    "effort": Case("0", 0, "effort = 0"),
    "target": Case("sm_1", ["sm_1"], 'targets = {"sm_1"}', refused="sm_1"),
    "no-fallback": Case("true", False, "allow_fallback = false"),
    "pin-to-cpu": Case("layer/*", ["layer/*"], 'pin_to_cpu = {"layer/*"}'),
    "min-segment-size": Case("7", 7, "min_segment_size = 7"),
    "workspace": Case("2MiB", 2 << 20, "workspace = 2 << 20"),
    "tactics": Case("absent", ["absent"], 'tactic_libraries = {"absent"}', refused="absent"),
    "disable-pass": Case("simplify", ["simplify"], 'disabled_passes = {"simplify"}'),
    "dump-graphs": Case("graphs", "graphs", 'graph_folder = "graphs"', writes=True),
    "force-tactic": Case("gemm*", "gemm*", 'force_tactic = "gemm*"'),
    "no-overflow-check": Case("true", False, "overflow_check = false"),
    "no-dependent-launch": Case("true", False, "dependent_launch = false"),
}
LOADING = {
    "device": Case("cuda:99", "cuda:99", 'device = "cuda:99"', refused="cuda:99"),
    "threads": Case("3", 3, "threads = 3", ("seed",)),
    "plugin": Case("absent.so", ["absent.so"], 'plugins = {"absent.so"}', refused="absent"),
    "seed": Case("7", 7, "seed = 7"),
    "map": Case("true", True, "threads = 0, read = Plan::map", ("seed",)),
}

CPP_CLIENT = string.Template("""
#include <castiron/compiler.h>
#include <iomanip>
#include <iostream>
using namespace castiron;

Tensor input() {
  Tensor x(DType::kF32, {2, 4});
  for (float& each : x.values<float>()) each = 1;
  return x;
}

std::optional<SampleBatch> ones(size_t index, const std::vector<TensorInfo>&) {
  return index == 0 ? std::optional(SampleBatch{{{"x", input()}}}) : std::nullopt;
}

int main(int count, char** words) try {
  const std::vector<std::string> keys(words + 3, words + count);
  if (words[1] == std::string("build")) {
    CompileOptions options;
    for (const std::string& key : keys) { $building }
    compile(words[2], options).save("m.plan");
  } else {
    EngineOptions options;
    auto read = Plan::load;
    for (const std::string& key : keys) { $loading }
    const Tensor y = Context(Engine(read(words[2]), options)).run({{"x", input()}}).at("y");
    std::cout << std::setprecision(9) << y.values<float>()[0];
  }
} catch (const Error& error) {
  std::cerr << error.what();
  return 1;
}
""")


class RefusedError(Exception):
    pass


def call(*words):
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stderr
    if done.returncode == 1:
        raise RefusedError(done.stderr)
    return done.stdout


class Interfaces:
    """Each builds `m.plan` in the current folder, or gives the first element of a plan's output."""

    def __init__(self, ci, clients):
        self.ci, self.clients = ci, clients
        self.table = {
            each.key: each for each in importlib.import_module("castiron._module._native").option_table()
        }

    def flags(self, cases):
        is_switch = {key: self.table[key].kind.name in ("SWITCH", "NEGATION") for key in cases}
        return [f"--{key}" if is_switch[key] else f"--{key}={case.text}" for key, case in cases.items()]

    def pairs(self, cases):
        return [word for key, case in cases.items() for word in (key, case.text)]

    def in_python(self, function, source, cases):
        try:
            return function(source, **{self.table[key].keyword: case.python for key, case in cases.items()})
        except (self.ci.InvalidError, self.ci.UnsupportedError) as error:
            raise RefusedError(str(error)) from None

    def builders(self, model, cases):
        return {
            "command line": lambda: call(PROGRAM, "build", model, "-o", "m.plan", *self.flags(cases)),
            "C": lambda: call(self.clients / "c", "build", model, "m.plan", *self.pairs(cases)),
            "C++": lambda: call(self.clients / "cpp", "build", model, *cases),
            "Python": lambda: self.in_python(self.ci.compile, model, cases).save("m.plan"),
        }

    def loaders(self, plan, cases):
        def command_line():
            call(PROGRAM, "run", plan, "--feed=x=ones.npy", "--fetch=y=y.npy", *self.flags(cases))
            return np.load("y.npy").flat[0]

        return {
            "command line": command_line,
            "C": lambda: call(self.clients / "c", "load", plan, *self.pairs(cases)),
            "C++": lambda: call(self.clients / "cpp", "load", plan, *cases),
            "Python": lambda: self.in_python(self.ci.load, plan, cases)(ONES)["y"].flat[0],
        }


@pytest.fixture(scope="module")
def interfaces(ci, package, tmp_path_factory):  # noqa: F811
    def statements(cases):
        return "\n".join(f'if (key == "{key}") options.{case.cpp};' for key, case in cases.items())

    folder = tmp_path_factory.mktemp("clients")
    (folder / "client.cpp").write_text(
        CPP_CLIENT.substitute(building=statements(BUILDING), loading=statements(LOADING))
    )
    linked = (f"-I{package}/include", f"-L{package}/lib", f"-Wl,-rpath,{package}/lib", "-lcastiron")
    output_of("c++", "-std=c++20", folder / "client.cpp", *linked, "-o", folder / "cpp")
    output_of(
        "cc", "-std=c99", Path(__file__).with_name("clients") / "options.c", *linked, "-o", folder / "c"
    )
    return Interfaces(ci, folder)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    np.save(tmp_path / "ones.npy", ONES)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_cases_and_pythons_types_cover_the_table(ci, interfaces):
    table = interfaces.table.values()
    assert BUILDING.keys() == {each.key for each in table if each.is_for_building}
    assert LOADING.keys() == {each.key for each in table if each.is_for_loading}
    assert {each.keyword for each in table if each.is_for_building} <= ci.Options.__annotations__.keys()
    assert {each.keyword for each in table if each.is_for_loading} <= inspect.signature(
        ci.load
    ).parameters.keys()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("key", BUILDING)
def test_an_option_of_building(ci, interfaces, folder, dense_model, key):
    case = BUILDING[key]
    if key == "external-data":
        (folder / "weights").mkdir()
        onnx.save(
            onnx.load(dense_model), dense_model, save_as_external_data=True, location="w", size_threshold=0
        )
        shutil.move(folder / "w", folder / "weights")
    plans = {}
    cases = {each: BUILDING[each] for each in ("effort", *case.needs, key)}
    for name, build in interfaces.builders(dense_model, cases).items():
        (folder / name).mkdir()
        os.chdir(folder / name)
        if case.refused:
            with pytest.raises(RefusedError, match=case.refused):
                build()
            continue
        build()
        plans[name] = Path("m.plan").read_bytes()
        assert Path(case.text).exists() or not case.writes, name
    assert len(set(plans.values())) <= 1
    if not (case.refused or case.writes or key in ("calibrate", "external-data")):
        assert key in dict(
            ci.load(plans["Python"], weights_from=dense_model if key == "strip-weights" else None).options
        )


@pytest.mark.parametrize("key", LOADING)
def test_an_option_of_loading(interfaces, folder, key):
    Program(folder)("build", cli_models.noisy(folder / "m.onnx"), "-o", "m.plan", "--device", "cpu")
    case = LOADING[key]
    loaders = interfaces.loaders("m.plan", {each: LOADING[each] for each in (*case.needs, key)})
    if not case.refused:
        assert len({np.float32(load()) for load in loaders.values()}) == 1
        return
    for load in loaders.values():
        with pytest.raises(RefusedError, match=case.refused):
            load()


def test_a_message_spells_an_option_as_its_caller_does(interfaces, folder, dense_model):
    spellings = {
        "command line": "--calibrate",
        "C": "castiron_options_set_samples()",
        "C++": "options.samples",
        "Python": "calibrate=",
    }
    for name, build in interfaces.builders(dense_model, {"precision": BUILDING["precision"]}).items():
        with pytest.raises(RefusedError) as refusal:
            build()
        assert {each for each, words in spellings.items() if words in str(refusal.value)} == {name}


def test_c_hears_of_progress_and_may_cancel(interfaces, folder, dense_model):
    build = (interfaces.clients / "c", "build", dense_model, "m.plan", "device", "cpu")
    with pytest.raises(RefusedError, match="status 4: the build was cancelled"):
        call(*build, "cancel", 1)
    assert not (folder / "m.plan").exists()
    lines = call(*build, "cancel", 10**9).splitlines()
    assert "/" in lines[0]
    assert lines[-1] == "device=cpu"
