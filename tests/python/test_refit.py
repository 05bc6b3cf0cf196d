"""Refitting as users do it: from models, weight files, dicts and LoRAs. CASTIRON_DEVICE=cuda uses a GPU."""

import copy
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import examples_of
from test_package import output_of, package  # noqa: F401

torch = pytest.importorskip("torch")
save_file = pytest.importorskip("safetensors.torch").save_file
nn = torch.nn

DEVICE = os.environ.get("CASTIRON_DEVICE", "cpu")
FLAGS = ("--device", DEVICE, "--effort", 0)
X = torch.sin(torch.arange(2 * 3 * 8 * 8.0)).reshape(2, 3, 8, 8)
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Model(nn.Module):
    """Its weights are folded, merged and, when new, all ones or zeros."""

    def __init__(self, epsilon=1e-5):
        super().__init__()
        self.conv, self.bn = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16)
        self.norm = nn.LayerNorm(16, epsilon)
        self.q, self.k, self.v = (nn.Linear(16, 16) for _ in range(3))
        self.head = nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.Linear(24, 1))

    def forward(self, x):
        y = self.norm(self.bn(self.conv(x)).relu().flatten(2).transpose(1, 2))
        return self.head(((self.q(y) @ self.k(y).transpose(1, 2)) / 4).softmax(-1) @ self.v(y))


def model(seed=None, **options):
    torch.manual_seed(seed or 0)
    module = Model(**options).eval()
    for each in module.state_dict().values():
        if seed and each.is_floating_point():
            each.add_(torch.rand_like(each) / 4)
    return module


def export(module, path):
    if path.suffix == ".pt2":
        torch.export.save(torch.export.export(module, (X,)), path)
    else:
        torch.onnx.export(module, (X,), path, input_names=["x"], output_names=["output0"], dynamo=False)
    return path


def result(engine):
    return engine(X.numpy())["output0"]


def assert_computes(engine, module):
    np.testing.assert_allclose(result(engine), module(X).detach(), rtol=1e-4, atol=1e-5)


@pytest.fixture
def engine(ci):
    return ci.compile(model(), X, device=DEVICE, effort=0, refittable=True)


@pytest.fixture
def plan(engine, tmp_path):
    engine.save(tmp_path / "old.plan")
    return "old.plan"


@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
def test_a_refit_from_a_model_is_a_fresh_build(ci, castiron, tmp_path, suffix):
    for name, seed in (("old", 1), ("new", 2)):
        source = export(model(seed), tmp_path / (name + suffix))
        castiron("build", source, "-o", f"{name}.plan", "--refittable", *FLAGS)
    castiron("build", source, "-o", "plain.plan", *FLAGS)
    castiron("refit", "old.plan", "--from", source, "-o", "refitted.plan")
    refitted, fresh = (np.fromfile(tmp_path / f"{name}.plan", np.uint8) for name in ("refitted", "new"))
    # Only the digest of the model that each was built from differs, and so two checksums.
    assert np.count_nonzero(refitted != fresh) <= 32 + 2 * 8
    refitted = ci.load(tmp_path / "refitted.plan")
    assert_computes(refitted, model(2))
    assert np.array_equal(result(refitted), result(ci.load(tmp_path / "plain.plan")))


@pytest.mark.parametrize("kind", ["safetensors", "npz"])
def test_a_file_may_hold_some_weights_or_all(ci, castiron, tmp_path, plan, kind):
    def write(name, weights):
        if kind == "npz":
            np.savez(tmp_path / f"{name}.npz", **{key: value.numpy() for key, value in weights.items()})
        else:
            save_file(weights, tmp_path / f"{name}.safetensors", {"format": "pt"})
        return f"{name}.{kind}"

    new, mixed = model(2), model()
    some = {key: new.state_dict()[key] for key in ("bn.running_var", "k.weight", "head.2.bias")}
    mixed.load_state_dict(some, strict=False)
    castiron("refit", plan, "--from", write("some", some), "-o", "some.plan")
    castiron("refit", plan, "--from", write("all", new.state_dict()), "-o", "all.plan")
    assert_computes(ci.load(tmp_path / "some.plan"), mixed)
    assert_computes(ci.load(tmp_path / "all.plan"), new)


def test_refits_add_up_and_are_saved(engine):
    new = model(2)
    assert_computes(engine, model())
    for name, tensor in new.state_dict(keep_vars=True).items():
        given = tensor.detach().clone()
        engine.refit({name: given})
        given.zero_()
    assert_computes(engine, new)
    assert_computes(pickle.loads(pickle.dumps(engine)), new)
    assert [each.name for each in engine.weights if each.is_fixed] == ["bn.num_batches_tracked"]


@pytest.mark.parametrize(
    ("wrong", "saying"),
    [
        ({"q.wieght": np.zeros((16, 16), np.float32)}, "no weight 'q.wieght'; did you mean 'q.weight'"),
        ({"q.weight": np.zeros((16, 8), np.float32)}, "'q.weight' has the shape"),
        ({"q.weight": np.zeros((16, 16), np.float16)}, "'q.weight' is float16, but the plan's is float32"),
        ({"bn.bias": np.full(16, 1e9, np.float32)}, "'bn.bias'.* gives the value 1e"),
    ],
)
def test_a_wrong_weight_changes_nothing(ci, engine, wrong, saying):
    before, stored = result(engine), engine.to_bytes()
    with pytest.raises(ci.InvalidError, match=saying):
        engine.refit({"k.bias": np.ones(16, np.float32), "v.bias": np.ones(16, np.float32), **wrong})
    engine.refit({})
    assert np.array_equal(result(engine), before)
    assert engine.to_bytes() == stored


def test_what_cannot_be_refitted_is_refused(castiron, tmp_path, plan, dense_plan):
    def refuses(source, *saying, plan=plan):
        castiron.refuses("refit", plan, "--from", source, "-o", "new.plan", saying=saying)
        assert not (tmp_path / "new.plan").exists()

    refuses(export(model(2, epsilon=0.1), tmp_path / "other.pt2"), "other.pt2", "attributes")
    refuses(export(model(2), tmp_path / "other.onnx"), "other.onnx", "has no weight")
    refuses("other.onnx", "--refittable", plan=dense_plan)
    save_file(model(2).state_dict(), tmp_path / "w.safetensors")
    castiron.refuses("refit", plan, "--from=w.safetensors", "-o", "w.safetensors", saying=["w.safetensors"])
    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "w.safetensors").read_bytes()[:-9])
    refuses("cut.safetensors", "cut.safetensors", "damaged")
    castiron.refuses("refit", plan, "-o", "new.plan", saying=["--from"], status=2)


def test_quantized_weights_are_fixed_and_the_rest_is_not(ci):
    module, x, notes = nn.Linear(128, 64).eval(), torch.ones(1, 128), []
    engine = ci.compile(module, x, device=DEVICE, weights="int8", refittable=True, on_note=notes.append)
    assert any("cannot change 'weight'" in note for note in notes)
    before = engine(x)["output0"]
    engine.refit({"weight": module.weight, "bias": module.bias + 1})
    torch.testing.assert_close(engine(x)["output0"], before + 1)
    with pytest.raises(ci.InvalidError, match="'weight' cannot change"):
        engine.refit({"weight": module.weight * 2})


def test_tied_weights_change_together(ci):
    module = nn.Sequential(nn.Embedding(512, 128), nn.Linear(128, 512, bias=False)).eval()
    module[1].weight, ids = module[0].weight, torch.arange(6)
    engine = ci.compile(module, ids, device=DEVICE, effort=0, refittable=True)
    module[0].weight.data.mul_(-0.1)
    engine.refit({"0.weight": module[0].weight})
    torch.testing.assert_close(engine(ids)["output0"], module(ids), rtol=1e-4, atol=1e-4)
    with pytest.raises(ci.InvalidError, match="tied"):
        engine.refit({"0.weight": module[0].weight, "1.weight": module[0].weight + 1})


def test_a_refit_keeps_a_contexts_state(ci):
    class Sum(nn.Linear):
        def forward(self, x):
            return self.total.add_(super().forward(x)).clone()

    module, x = Sum(4, 4, bias=False).eval().requires_grad_(False), torch.ones(4)
    module.register_buffer("total", torch.zeros(4))
    engine = ci.compile(module, x, device=DEVICE, effort=0, refittable=True)
    context = engine.context()
    first = context(x)["output0"]
    engine.refit({"weight": torch.eye(4)})
    torch.testing.assert_close(context(x)["output0"], first + 1)


def test_a_stripped_plan_is_filled_as_it_loads(ci, castiron, tmp_path):
    module = nn.Sequential(nn.Flatten(), nn.Linear(192, 1000)).eval()
    source = export(module, tmp_path / "m.onnx")
    castiron("build", source, "-o", "m.plan", "--strip-weights", *FLAGS)
    assert (tmp_path / "m.plan").stat().st_size < source.stat().st_size / 4
    np.save(tmp_path / "x.npy", X)
    words = ("run", "m.plan", "--feed=x=x.npy", "--fetch=output0=y.npy")
    castiron.refuses(*words, saying=["stripped", "--weights-from"])
    castiron("run", source, "--feed=x=x.npy", "--refittable", "--strip-weights", *FLAGS)
    castiron(*words, "--weights-from", source)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), module(X).detach(), atol=1e-5)
    for weights in (source, onnx.load(source), module.state_dict()):
        assert_computes(ci.load(tmp_path / "m.plan", weights_from=weights), module)
    with pytest.raises(ci.InvalidError, match=r"lacks 1 weight\(s\), such as '1.weight'"):
        ci.load(tmp_path / "m.plan", weights_from={"1.bias": module[1].bias})


def write_adapter(folder, module, layers, **config):
    """As PEFT saves one. Gives the module with it merged."""
    folder.mkdir()
    merged, tensors = copy.deepcopy(module), {}
    for name in layers:
        weight = merged.get_submodule(name).weight.data
        a, b = torch.randn(2, *weight.shape[1:]) / 4, torch.randn(len(weight), 2) / 4
        weight += 1.5 * (b @ a.flatten(1)).view_as(weight)
        tensors[f"base_model.model.{name}.lora_A.weight"] = a
        tensors[f"base_model.model.{name}.lora_B.weight"] = b.view(*b.shape, *[1] * (a.dim() - 2))
    save_file(tensors, folder / "adapter_model.safetensors")
    stated = {"peft_type": "LORA", "lora_alpha": 3, "r": 2, "use_dora": False, "alpha_pattern": {}}
    (folder / "adapter_config.json").write_text(json.dumps(stated | config))
    return merged


def test_a_lora_is_merged_and_taken_off_exactly(ci, engine, tmp_path):
    before = result(engine)
    for name, layers in (("one", ["q", "v", "conv"]), ("two", ["head.0"])):
        merged = write_adapter(tmp_path / name, model(), layers)
        engine.set_lora(tmp_path / name)
        assert_computes(engine, merged)
    assert_computes(ci.load(engine.to_bytes()), merged)
    engine.refit({"v.bias": merged.v.bias.data.add_(1)})
    assert_computes(engine, merged)
    engine.refit({"v.bias": model().v.bias})
    with pytest.raises(ci.InvalidError, match=r"factors for 'q\.weight'"):
        engine.set_lora({"q.weight": (torch.ones(2, 15), torch.ones(16, 2))})
    engine.set_lora(None)
    assert np.array_equal(result(engine), before)


def test_a_modules_names_reach_weights_that_the_exporter_transposed(ci, castiron, tmp_path):
    module = model(1)
    castiron("build", export(module, tmp_path / "m.onnx"), "-o", "m.plan", "--refittable", *FLAGS)
    module.k.weight.data.normal_(std=0.2)
    save_file({"k.weight": module.k.weight}, tmp_path / "k.safetensors")
    merged = write_adapter(tmp_path / "adapter", module, ["q", "head.0"])
    castiron("refit", "m.plan", "--from=k.safetensors", "--lora=adapter", "-o", "new.plan")
    assert_computes(ci.load(tmp_path / "new.plan"), merged)


def test_an_adapter_whose_update_is_not_known_is_refused(castiron, tmp_path, plan):
    words = ("refit", plan, "--lora=adapter", "-o", "new.plan")
    write_adapter(tmp_path / "adapter", model(), ["q"], use_dora=True)
    castiron.refuses(*words, saying=["use_dora"])
    (tmp_path / "adapter/adapter_config.json").unlink()
    castiron.refuses(*words, saying=["adapter_config.json", "scale"])
    castiron(*words, "--lora-scale=1.5")


def test_trtexecs_flags(ci, castiron, tmp_path):
    old, new = (export(model(seed), tmp_path / f"{seed}.onnx") for seed in (1, 2))
    quick = ("--duration=0", "--warmUp=0", "--builderOptimizationLevel=0", "--noTF32")
    built = castiron(
        "exec", f"--onnx={old}", "--stripAllWeights", "--saveEngine=m.plan", "--dumpRefit", *quick
    )
    assert "Refittable weight: norm.bias" in built.stdout
    assert "--refitFromOnnx" in castiron("exec", "--loadEngine=m.plan", *quick, status=1).stderr
    words = ("--loadEngine=m.plan", f"--refitFromOnnx={new}", "--timeRefit", "--saveEngine=new.plan")
    assert "Engine refitted in" in castiron("exec", *words, *quick).stdout
    assert_computes(ci.load(tmp_path / "new.plan"), model(2))


def test_the_runtime_alone_refits(castiron, dense_model, package, tmp_path):  # noqa: F811
    castiron("build", dense_model, "-o", "m.plan", "--strip-weights", *FLAGS)
    linked = (f"-I{package}/include", f"-L{package}/lib", f"-Wl,-rpath,{package}/lib", "-lcastiron_runtime")
    output_of(
        "cc", "-std=c99", Path(__file__).with_name("clients") / "refit.c", *linked, "-o", tmp_path / "c"
    )
    assert output_of(tmp_path / "c", tmp_path / "m.plan").split() == ["4", "8", "10", "10", "8"]


def test_a_group_norm_keeps_its_kernels(castiron, tmp_path):
    module = nn.Sequential(nn.Conv2d(3, 64, 3), nn.GroupNorm(8, 64), nn.SiLU(), nn.Conv2d(64, 8, 1)).eval()
    nn.init.normal_(module[1].weight)
    nn.init.normal_(module[1].bias)
    words = (
        "build",
        export(module, tmp_path / "m.onnx"),
        "-o",
        "m.plan",
        "--target=sm_90",
        "--precision=fp16",
    )
    plans = [json.loads(castiron(*words, "--json", *flag).stdout) for flag in ([], ["--refittable"])]
    plain, refittable = ([step["tactic"] for step in plan["variants"][0]["steps"]] for plan in plans)
    assert plain == refittable
    assert sum(not each["is_fixed"] for each in plans[1]["model_weights"]) == 6


def test_the_pages_example(ci, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(Path(__file__).parents[2] / "examples/digits/digits.onnx", tmp_path)
    names = {}
    exec("\n".join(examples_of("refit.md", "python")), names)
    assert not np.allclose(names["before"], names["adapted"])
    assert np.array_equal(names["before"], names["restored"])
