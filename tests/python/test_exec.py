"""The command lines of trtexec and of TF-TRT's script."""

import json
import re

import numpy as np
import pytest
from cli_models import DIGITS, WEIGHTS, X, Y, dense, lookup
from precision_models import layer_precisions, perceptron
from tensorflow_graphs import Graph

QUICK = ("--duration=0", "--warmUp=0")


def test_the_summary_agrees_with_the_exported_times(castiron, dense_model, tmp_path):
    ranges = ("--minShapes=x:1x4", "--optShapes=x:4x4", "--maxShapes=x:8x4")
    castiron("exec", f"--onnx={dense_model}", "--fp16", *ranges, "--saveEngine=e.plan", "--skipInference")
    flags = ("--shapes=x:7x4", "--iterations=25", "--percentile=50,90", "--exportTimes=t.json")
    out = castiron("exec", "--loadEngine=e.plan", *flags, *QUICK).stdout
    assert out.startswith("&&&& RUNNING ")
    assert out.splitlines()[-1].startswith("&&&& PASSED ")
    assert "dimensions 7x4" in out
    summary = dict(re.findall(r"\[I\] ([\w ]+): (.*)", out.split("=== Performance summary ===")[1]))
    assert ",".join(summary) == (
        "Throughput,Latency,Enqueue Time,H2D Latency,GPU Compute Time,D2H Latency,"
        "Total Host Walltime,Total GPU Compute Time"
    )
    times = sorted(query["computeMs"] for query in json.loads((tmp_path / "t.json").read_text()))
    shown = {key: float(ms) for key, ms in re.findall(r"(\S+) = (\S+) ms", summary["GPU Compute Time"])}
    expected = [times[0], times[24], np.mean(times), times[12], times[12], times[22]]
    assert list(shown) == ["min", "max", "mean", "median", "percentile(50%)", "percentile(90%)"]
    assert list(shown.values()) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", ["in:0", "'in:0'", "in*"])
def test_raw_inputs_outputs_and_profiles(castiron, tmp_path, name):
    dense(tmp_path / "m.onnx", x="in:0")
    X.tofile(tmp_path / "x.input")
    exports = ("--exportOutput=o.json", "--exportProfile=p.json", "--exportLayerInfo=l.json")
    words = ("--onnx=m.onnx", f"--shapes={name}:2x4", "--loadInputs=in:0:x.input", "--noTF32", "--dumpOutput")
    assert "y: (2x3)" in castiron("exec", *words, *exports, *QUICK).stdout
    output, profile, layers = (json.loads((tmp_path / f"{stem}.json").read_text()) for stem in "opl")
    assert output == [{"name": "y", "dimensions": "2x3", "values": Y.ravel().tolist()}]
    assert profile[0]["count"] > 0
    assert set(profile[1]) == {"name", "timeMs", "averageMs", "medianMs", "percentage"}
    assert "layer/matmul" in layers["Layers"][0]["Name"]


def test_profiles_are_ranges(castiron, dense_model):
    flags = ("--profile=0", "--optShapes=x:2x4", "--profile=1", "--optShapes=x:9x4", "--useProfile=1")
    assert "dimensions 9x4" in castiron("exec", f"--onnx={dense_model}", *flags, *QUICK).stdout


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--minShapes=x:2x4", 2),
        ("--optShapes=x:4x4", 4),
        ("--maxShapes=x:8x4", 8),
        ("--minShapes=x:2x4 --optShapes=x:4x4", (2, 4, 4)),
        ("--minShapes=x:2x4 --maxShapes=x:8x4", (2, 8, 8)),
        ("--optShapes=x:4x4 --maxShapes=x:8x4", (4, 4, 8)),
        ("--minShapes=*:2x4 --optShapes=x:4x4,*:5x4 --maxShapes=x*:8x4", (2, 4, 8)),
    ],
)
def test_missing_shapes_are_filled_in(castiron, dense_model, flags, expected):
    castiron("exec", f"--onnx={dense_model}", *flags.split(), "--saveEngine=e", "--skipInference")
    axis = json.loads(castiron("inspect", "e", "--json").stdout)["variants"][0]["inputs"][0]["shape"][0]
    assert (axis if isinstance(axis, int) else (axis["min"], axis["opt"], axis["max"])) == expected


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--layerPrecisions=fc1:fp32,*:int8", "int8 fp32 int8 int8"),
        ("--layerPrecisions=*:int8,fc1:fp32", "int8 fp32 int8 int8"),
        ("--layerPrecisions=fc1:int8 --layerPrecisions=fc*:fp32,*:int8", "fp32 int8 fp32 fp32"),
        ("--layerOutputTypes=fc2:fp32,fc0:fp16 --layerPrecisions=*:int8", "int8 int8 fp32 int8"),
    ],
)
def test_the_most_exact_name_sets_a_layers_precision(castiron, tmp_path, flags, expected):
    words = ("--int8", "--precisionConstraints=obey", "--shapes=x:32x64", "--builderOptimizationLevel=0")
    model = perceptron(tmp_path / "m.onnx")
    castiron("exec", f"--onnx={model}", *words, *flags.split(), "--saveEngine=m.plan", "--skipInference")
    assert layer_precisions(castiron) == expected.split()


def test_a_strongly_typed_model_keeps_its_types(castiron, tmp_path):
    words = ("--stronglyTyped", "--int8", "--fp16", "--noTF32", "--builderOptimizationLevel=0")
    model = perceptron(tmp_path / "m.onnx")
    done = castiron("exec", f"--onnx={model}", *words, "--saveEngine=m.plan", "--skipInference")
    assert re.findall(r"\[W\] (\S+) is ignored", done.stderr) == ["--fp16", "--int8"]
    assert layer_precisions(castiron) == ["fp32"] * 4


@pytest.mark.parametrize(
    ("flags", "ids", "saying"),
    [
        ("", np.int32([1, 2, 3, 1]), "seems to hold int32"),
        ("--shapes=ids:4", np.int32([1, 2, 3, 1]), "16 bytes, but 'ids' as int64 4 takes 32"),
        ("--minShapes=ids:1 --maxShapes=ids:4", np.zeros(4, np.int32), "half as wide"),
        ("--minShapes=ids:1 --maxShapes=ids:4", np.int64([1, 2, 3]), "24 bytes"),
    ],
)
def test_inputs_of_the_wrong_size_are_refused(castiron, tmp_path, flags, ids, saying):
    ids.tofile(tmp_path / "ids.bin")
    words = (f"--onnx={lookup(tmp_path / 'm.onnx')}", "--loadInputs=ids:ids.bin", *flags.split())
    assert saying in castiron("exec", *words, *QUICK, status=1).stderr


def test_a_numpy_input_is_told_by_its_content(castiron, tmp_path):
    with open(tmp_path / "ids.bin", "wb") as file:
        np.save(file, np.int32([3, 1]))
    words = (f"--onnx={lookup(tmp_path / 'm.onnx')}", "--loadInputs=ids:ids.bin", "--exportOutput=o.json")
    castiron("exec", *words, *QUICK)
    assert json.loads((tmp_path / "o.json").read_text())[0]["values"] == WEIGHTS[[3, 1]].ravel().tolist()


def test_generated_indices_are_valid(castiron, tmp_path):
    done = castiron("exec", f"--onnx={lookup(tmp_path / 'm.onnx')}", "--shapes=ids:999", *QUICK)
    assert "&&&& PASSED" in done.stdout


def test_int8_without_data_is_for_timing_only(castiron):
    assert (
        "for timing only" in castiron("exec", f"--onnx={DIGITS}", "--int8", "--saveEngine=e", *QUICK).stderr
    )
    assert "int8" in castiron("inspect", "e", "--list").stdout.split("steps")[1]


def test_flags_that_cannot_be_honoured_are_named(castiron, dense_model):
    named = [
        "--useDLACore=0",
        "--int4",
        "--allowWeightStreaming",
        "--memPoolSize=dlaSRAM",
        "--calib",
    ]
    words = [*named[:3], "--memPoolSize=workspace:1.5G,dlaSRAM:1", "--calib=c", "--useCudaGraph"]
    done = castiron("exec", f"--onnx={dense_model}", *words, "--sparsity=disable", "--buildOnly")
    assert sorted(re.findall(r"\[W\] (\S+) is ignored", done.stderr)) == sorted(named)


@pytest.mark.parametrize(
    ("accepted", "ignored"),
    [
        pytest.param(
            "--explicitBatch --explicitPrecision --nvtxMode=verbose --nativeInstanceNorm --batch=1",
            "--maxBatch=8 --minTiming=1 --heuristic --tempdir=t --leanDLLPath=l --persistentCacheRatio=0.5",
            id="8.6",
        ),
        pytest.param(
            "--runtimePlatform=SameAsBuild --asyncFileReader --excludeLeanRuntime --decomposableAttentions=*",
            "--tilingOptimizationLevel=3 --l2LimitForTiling=1 --runtimePlatform=WindowsAMD64 --monitorMemory",
            id="10",
        ),
        pytest.param(
            "--includeDataTransfers",
            "--setBuildRoute=-a=on --tuningSearch=full --saveAllEngines --noCudaGraph --adjustForDLA",
            id="11",
        ),
    ],
)
def test_the_flags_of_each_version_are_known(castiron, dense_model, accepted, ignored):
    done = castiron("exec", f"--onnx={dense_model}", *accepted.split(), *ignored.split(), "--skipInference")
    assert re.findall(r"\[W\] (\S+) is ignored", done.stderr) == ignored.split()


@pytest.mark.parametrize(
    ("flag", "status", "saying"),
    [
        ("--fp61", 2, "Unknown option: --fp61"),
        ("--batch=8", 1, "--shapes=NAME:"),
        ("--uff=m.uff", 1, "convert the model to ONNX"),
        ("--refitFromOnnx=new.onnx", 1, "new.onnx"),
        ("--loadRefOutputs=y:y.bin", 1, "castiron verify"),
        ("--dryRun", 1, "--dryRun cannot be honoured"),
        ("--iterations=many", 2, "--iterations"),
        ("--shapes=z:1x4", 1, "'z'"),
        ("--inputIOFormats=int8:chw", 1, "--io-scale"),
        ("--inputIOFormats=fp16:hwc", 1, "channels-last"),
        ("--outputIOFormats=fp32:chw32", 1, "layouts"),
    ],
)
def test_wrong_flags(castiron, dense_model, flag, status, saying):
    done = castiron("exec", f"--onnx={dense_model}", flag, status=status)
    assert saying in done.stderr
    assert "&&&& FAILED" in done.stdout


def test_a_tensorrt_engine_is_explained(castiron, tmp_path):
    (tmp_path / "m.engine").write_bytes(b"ftrt" + bytes(100))
    assert "is a TensorRT engine" in castiron("exec", "--loadEngine=m.engine", status=1).stderr


def test_tf_trt_appends_a_record_for_each_mode(castiron, tmp_path):
    graph = Graph()
    weights = np.float32([[0, 0, 1], [0, 0.5, 0], [0.1, 0, 0]])
    mean = graph.add("Mean", graph.placeholder("input_tensor", -1, 6, 6, 3), np.int32([1, 2]))
    graph.add("Softmax", graph.add("MatMul", mean, weights), name="softmax_tensor")
    model = graph.save(tmp_path)
    (tmp_path / "red.ppm").write_bytes(b"P6 9 9 255\n" + bytes([250, 0, 0]) * 81)
    (tmp_path / "labellist.json").write_text('{"0": "blue", "1": "green", "2": "red"}')
    words = (
        "exec",
        "-fg",
        model,
        "-bs",
        8,
        "--num_loops=4",
        "--output_dir",
        "out",
        "-if",
        "red.ppm",
        "-pp",
        1,
    )
    done = castiron(*words, "--native", "--fp32", "--fp16", "--int8")
    assert done.stdout.count("['red']") == 4
    castiron(*words, "--fp32")
    fps, seconds = r"\d+\.\d", r"\d\.\d{5}"
    record = (
        rf"\n={{26}}\nnetwork: (\w+)_[a-z.]+,\t batchsize 8, steps 4\n"
        rf"  fps \tmedian: {fps}, \tmean: {fps}, \tuncertainty: {fps}, \tjitter: {fps}\n"
        rf"  latency \tmedian: {seconds}, \tmean: {seconds}, "
        rf"\t99th_p: {seconds}, \t99th_uncertainty: {seconds}\n"
    )
    names = re.findall(record, (tmp_path / "out/log.txt").read_text())
    assert names == ["native", "tftrt_fp32", "tftrt_fp16", "tftrt_int8", "tftrt_fp32"]
    castiron.refuses(*words, saying=["--native"], status=2)
