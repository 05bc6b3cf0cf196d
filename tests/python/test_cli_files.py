"""No command replaces a file that it reads or that its model refers to, and no two outputs are one file."""

import os
import shutil
import stat
import subprocess

import numpy as np
import onnx
import pytest
import tensorflow_graphs
import tvm_graphs
from cli_models import X, Y, save_model
from conftest import PROGRAM
from onnx import TensorProto, external_data_helper, helper, numpy_helper
from precision_models import perceptron, rows

INT8 = "--precision int8 --effort 0 --device cpu"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_harmless(castiron, command, *saying):
    before = contents(castiron.folder)
    stderr = castiron(*command.split(), status=1).stderr
    for part in saying:
        assert part in stderr
    assert contents(castiron.folder) == before


def external(tensor, location, offset=None, length=None):
    tensor.raw_data = b"elsewhere"
    external_data_helper.set_external_data(tensor, location, offset, length)
    tensor.ClearField("raw_data")
    return tensor


@pytest.fixture
def files(dense_model, tmp_path):
    """One file of every kind that a command can read, with other names for m.data."""
    model = onnx.load(dense_model)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    (tmp_path / "link").symlink_to("m.data")
    (tmp_path / "here").symlink_to(".")
    (tmp_path / "dangling").symlink_to("new")
    (tmp_path / "twin").hardlink_to(tmp_path / "m.data")
    (tmp_path / "samples/inner").mkdir(parents=True)
    for name, array in {"x.npy": X, "y.npy": Y, "samples/inner/a.npy": X}.items():
        np.save(tmp_path / name, array)
    X.tofile(tmp_path / "x.bin")
    (tmp_path / "x.pb").write_bytes(external(numpy_helper.from_array(X, "x"), "x.bin").SerializeToString())
    (tmp_path / "c.cache").write_text("TRT-8601-EntropyCalibration2\nproduct: 3e010a14\nx: 3d010a14\n")
    for name in ("labels.txt", "00-import.txt", "cat.png", "plugin.so", "check.py"):
        (tmp_path / name).write_text("never read\n")


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    "command",
    [
        "build m.onnx -o m.data",
        "build m.onnx -o link",
        "build m.onnx -o twin",
        "build here/m.onnx -o samples/../m.data",
        "build m.onnx -o p --report m.data",
        "build m.onnx --plugin plugin.so -o plugin.so",
        "simplify m.onnx -o m.data",
        "extract m.onnx --input product -o m.data",
        "reduce m.onnx -o m.data -- false",
        "reduce m.onnx -o check.py -- false check.py",
        "run m.onnx --feed x=x.npy --fetch y=m.data",
        "run m.onnx --feed x=x.npy --fetch y=x.npy",
        "run m.onnx --feed x.pb --fetch y=x.bin",
        "bench m.onnx --feed x=x.npy --report x.npy",
        f"build m.onnx {INT8} --calibrate x.npy -o x.npy",
        f"build m.onnx {INT8} --calibrate x=samples -o samples/inner/a.npy",
        f"build m.onnx {INT8} --calibration-cache c.cache -o c.cache",
        f"build m.onnx {INT8} --calibrate x.npy -o p --save-calibration m.onnx",
        f"build m.onnx {INT8} --calibrate x.npy -o p --save-calibration x.npy",
        f"verify m.onnx {INT8} --calibrate x.npy --expect y=y.npy --save-calibration y.npy",
        "verify dense.onnx --model m.onnx --save-calibration m.data",
        "compare m.onnx --image cat.png --save-calibration cat.png",
        "compare m.onnx --labels labels.txt --save-calibration labels.txt",
        "compare m.onnx --labels 00-import.txt --dump-graphs .",
        "exec --onnx=m.onnx --saveEngine=m.data",
        "exec --onnx=m.onnx --loadInputs=x:x.bin --exportOutput=x.bin",
        "exec --onnx=m.onnx --int8 --calib=c.cache --exportTimes=c.cache",
        "exec --onnx=m.onnx --plugin=plugin.so --exportLayerInfo=plugin.so",
    ],
)
def test_a_file_that_is_read_is_not_replaced(castiron, command):
    assert_harmless(castiron, command, "would replace", "choose another name")


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    "command",
    [
        "build m.onnx -o new --report new",
        "build m.onnx -o new --report here/new",
        "build m.onnx -o new --report dangling",
        "build m.onnx -o new --dump-graphs new",
        "build m.onnx -o samples/00-import.txt --dump-graphs samples",
        f"build m.onnx {INT8} --calibrate x.npy -o new --save-calibration ./new",
        "exec --onnx=m.onnx --saveEngine=new --exportProfile=dangling",
        "exec --onnx=m.onnx --exportTimes=labels.txt --exportOutput=here/labels.txt",
    ],
)
def test_two_outputs_are_not_one_file(castiron, command):
    assert_harmless(castiron, command, "are the same file", "its own file")


@pytest.mark.usefixtures("files")
def test_what_harms_nothing_is_allowed(castiron, tmp_path):
    for _ in range(2):
        castiron(*f"build m.onnx {INT8} --calibrate samples -o samples/m.plan --dump-graphs samples".split())
    castiron("build", "m.onnx", "-o", os.devnull, "--report", os.devnull, "--effort", 0)
    # Only a model of over 2 GB needs m.data for itself.
    castiron("simplify", "m.onnx", "-o", "m")
    castiron("run", "m", "--feed", "x=x.npy", "--fetch", "y=out.npy", "--device", "cpu")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), Y)


def test_a_calibration_cache_may_be_completed_in_place(castiron, tmp_path):
    perceptron(tmp_path / "m.onnx")
    rows(tmp_path / "x.npy")
    (tmp_path / "c.cache").write_text("TRT-8601-EntropyCalibration2\nact0: 3e010a14\nact1: 3e010a14\n")
    flags = "--calibrate x.npy --calibration-cache c.cache --save-calibration c.cache"
    castiron(*f"build m.onnx -o p {INT8} {flags}".split())
    ranges = dict(line.split(": ") for line in (tmp_path / "c.cache").read_text().splitlines()[1:])
    assert ranges["act0"] == ranges["act1"] == "3e010a14"
    assert "act2" in ranges


def test_external_data_that_no_node_needs_is_safe(castiron, dense_model, tmp_path):
    model = onnx.load(dense_model)
    value = external(numpy_helper.from_array(X), "./inner.data")
    body = [helper.make_node("Constant", [], ["c"], value=value)]
    model.functions.append(helper.make_function("acme", "Unused", [], ["c"], body, model.opset_import))
    dense_model.write_bytes(model.SerializeToString())
    X.tofile(tmp_path / "inner.data")
    assert_harmless(castiron, "build dense.onnx -o inner.data", "a part of the model 'dense.onnx'")


@pytest.mark.parametrize("command", ["simplify", "extract --output y", "reduce"])
def test_a_large_models_weights_do_not_replace_its_sources(castiron, tmp_path, command):
    size = 2200 << 20
    with open(tmp_path / "m.onnx.data", "wb") as sparse:
        sparse.truncate(size)
    inputs, outputs = {"i": (TensorProto.INT64, [1])}, {"y": (TensorProto.FLOAT, [1])}
    path = save_model(tmp_path / "old.onnx", [helper.make_node("Gather", ["w", "i"], ["y"])], inputs, outputs)
    model = onnx.load(path)
    weights = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[size // 4])
    model.graph.initializer.append(external(weights, "m.onnx.data"))
    path.write_bytes(model.SerializeToString())
    before = (tmp_path / "m.onnx.data").stat()
    castiron.refuses(*command.split(), "old.onnx", "-o", "m.onnx", saying=["would replace 'm.onnx.data'"])
    assert os.path.samestat((tmp_path / "m.onnx.data").stat(), before)
    assert not (tmp_path / "m.onnx").exists()


@pytest.mark.parametrize("model", ["saved", "saved/saved_model.pbtxt"])
@pytest.mark.parametrize(
    "part", ["saved_model.pbtxt", "variables/variables.data-00000-of-00001", "assets/words/vocabulary.txt"]
)
def test_the_parts_of_a_saved_model_are_safe(castiron, tmp_path, model, part):
    (tmp_path / "saved" / part).parent.mkdir(parents=True)
    (tmp_path / "saved" / part).write_text("a part")
    (tmp_path / "saved/saved_model.pbtxt").write_text("meta_graphs {}")
    assert_harmless(castiron, f"build {model} -o saved/{part}", "would replace")


def test_the_params_of_a_tvm_graph_are_safe(castiron, tmp_path):
    graph = tvm_graphs.Graph()
    graph.save(tmp_path, graph.kernel("add", [graph.input("x", X), graph.constant(X)], X + X))
    assert_harmless(castiron, "build graph.json -o graph.params", "a part of the model 'graph.json'")


def test_the_log_of_tf_trt_is_not_an_input(castiron, tmp_path):
    graph = tensorflow_graphs.Graph()
    graph.add("Softmax", graph.placeholder("input_tensor", -1, 2), name="softmax_tensor")
    (tmp_path / "log.txt").write_text("cat\ndog\n")
    assert_harmless(castiron, f"exec -fg {graph.save(tmp_path)} --fp32 --labels log.txt", "the labels file")


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("plan", ["m.onnx", "link"])
def test_the_c_interface_does_not_replace_its_model(tmp_path, plan):
    before = contents(tmp_path)
    command = [PROGRAM.parent / "examples/c_compile", "m.onnx", plan]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode != 0
    assert "would replace" in done.stderr
    assert contents(tmp_path) == before


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("cache", ["m.onnx", "link"])
def test_python_does_not_save_a_calibration_over_its_model(ci, tmp_path, cache):
    before = contents(tmp_path)
    with pytest.raises(ci.InvalidError, match="would replace"):
        ci.compile(tmp_path / "m.onnx", precision="int8", calibrate=[X], save_calibration=tmp_path / cache)
    assert contents(tmp_path) == before


def test_python_may_save_a_plan_to_the_file_that_it_came_from(ci, dense_plan):
    engine = ci.load(dense_plan, device="cpu")
    engine.save(dense_plan)
    for each in (engine, ci.load(dense_plan, device="cpu")):
        np.testing.assert_array_equal(each(x=X)["y"], Y)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_a_rebuilt_file_keeps_its_mode(castiron, dense_model, dense_plan, mode):
    dense_plan.chmod(mode)
    castiron("build", dense_model, "-o", dense_plan, "--effort", 0, umask=0o022)
    assert stat.S_IMODE(dense_plan.stat().st_mode) == mode


def test_links_are_written_through(castiron, dense_model, tmp_path):
    (tmp_path / "plans").mkdir()
    (tmp_path / "current").symlink_to("plans/latest")
    (tmp_path / "plans/latest").symlink_to("v2.plan")
    for _ in range(2):
        castiron("build", dense_model, "-o", "current", "--effort", 0)
        assert (tmp_path / "current").is_symlink()
        assert (tmp_path / "plans/v2.plan").read_bytes().startswith(b"CASTIRON")
    (tmp_path / "circle").symlink_to("circle")
    castiron.refuses("build", dense_model, "-o", "circle", saying=["cannot write 'circle'", "links"])


def test_a_kernel_under_anothers_name_is_compiled_again(castiron, tmp_path):
    def build(op_type):
        kind = (TensorProto.FLOAT, [64])
        save_model(tmp_path / "m.onnx", [helper.make_node(op_type, ["x"], ["y"])], {"x": kind}, {"y": kind})
        env = os.environ | {"CASTIRON_CACHE": op_type}
        castiron("build", "m.onnx", "-o", "m.plan", "--device", "cuda", "--target", "sm_90", env=env)
        (entry,) = (tmp_path / op_type / "cubins").iterdir()
        return entry, (tmp_path / "m.plan").read_bytes()

    entry, plan = build("Relu")
    shutil.copy(build("Neg")[0], entry)
    assert build("Relu")[1] == plan
