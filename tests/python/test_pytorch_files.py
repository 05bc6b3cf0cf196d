"""Programs from torch.export: their interface, their state, and archives that are damaged or hostile."""

import json
import pickle
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose

torch = pytest.importorskip("torch")
nn, Dim = torch.nn, torch.export.Dim

PROGRAM_FILE, WEIGHTS_FILE = "model/models/model.json", "model/data/weights/model_weights_config.json"


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y):
        return self.function(x, y)


@pytest.fixture
def saved(tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(4, 6), nn.ReLU(True), nn.Linear(6, 2))
    module[2].weight.data = module[2].weight.data.t().contiguous().t()
    program = torch.export.export(module, (torch.ones(3, 4),), dynamic_shapes=({0: Dim("batch", max=8)},))
    torch.export.save(program, tmp_path / "model.pt2")
    return module, tmp_path / "model.pt2"


def rewritten(path, change, compression=zipfile.ZIP_STORED):
    """`change` edits the archive's entries, of which the two in JSON are parsed."""
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    entries |= {name: json.loads(entries[name]) for name in (PROGRAM_FILE, WEIGHTS_FILE)}
    change(entries)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in entries.items():
            archive.writestr(name, json.dumps(content) if isinstance(content, dict) else content)
    return path


def test_the_program_builds_a_file_without_pytorch(castiron, saved, tmp_path):
    module, path = saved
    x = np.float32([[1, -2, 3, 0.5]])
    np.save(tmp_path / "x.npy", x)
    assert "aten.linear" in castiron("inspect", path).stdout
    for source in (path, rewritten(path, lambda entries: None, zipfile.ZIP_DEFLATED)):
        castiron("run", source, "--device=cpu", "--feed=input=x.npy", "--fetch=output0=y.npy")
        assert_allclose(np.load(tmp_path / "y.npy"), module(torch.tensor(x)).detach(), rtol=1e-5)
    castiron.refuses(
        "build", path, "-o", "plan", "--shape=input=9x4", saying=["'input'", "exported for at most 8"]
    )


def test_a_cut_takes_tensors_as_their_nodes_gave_them(ci, saved):
    module, path = saved
    x, hidden = torch.randn(2, 4), torch.randn(2, 6)
    results = ci.compile(path, device="cpu", outputs=["linear", "1/relu_", "output0"])(x)
    torch.testing.assert_close(list(results.values()), [module[:1](x), module[:2](x), module(x)])
    results = ci.compile(path, device="cpu", inputs=["linear"])(hidden)
    torch.testing.assert_close(results["output0"], module[1:](hidden))


def test_inputs_have_their_arguments_names_and_outputs_their_positions(ci):
    class Named(nn.Module):
        def forward(self, Image, masks, *, scale, extra):
            return {"a": Image * scale, "b": (None, masks[1] + extra["k"], Image.shape[0])}

    ones = [torch.ones(2) * each for each in range(4)]
    given = {"Image": ones[1], "masks": [ones[0], ones[2]], "scale": 5, "extra": {"k": ones[3]}}
    engine = ci.compile(Named(), given, device="cpu")
    assert [each.name for each in engine.inputs] == ["Image", "masks_0", "masks_1", "extra_k"]
    results = engine(ones[1], ones[0], ones[2], ones[3])
    assert {name: each.tolist() for name, each in results.items()} == {
        "output0": [5, 5],
        "output2": [5, 5],
        "output3": 2,
    }


def test_shapes_outside_what_was_traced_are_refused(ci):
    half = Dim("half", min=3, max=50)
    pairs = ci.compile(
        Call(lambda x, y: x.view(-1, 2).sum(1) + y),
        (torch.ones(8), torch.ones(4)),
        dynamic_shapes=({0: 2 * half}, {0: half}),
        device="cpu",
    )
    assert pairs(torch.ones(6), torch.ones(3))["output0"].tolist() == [3, 3, 3]
    with pytest.raises(ci.InvalidError, match="axis 0 of input 'x' cannot be 7"):
        pairs(torch.ones(7), torch.ones(3))
    branches = Call(lambda x, y: x * 2 if x.shape[0] % 3 == 1 and x.shape[0] > y.shape[0] else x)
    engine = ci.compile(
        branches, (torch.ones(7), torch.ones(4)), dynamic_shapes=[{0: Dim.AUTO}] * 2, device="cpu"
    )
    assert engine(torch.ones(4), torch.ones(2))["output0"].tolist() == [2] * 4
    for sizes in ((5, 2), (4, 5)):
        with pytest.raises(ci.InvalidError, match="exported only for inputs"):
            engine(*map(torch.ones, sizes))


@pytest.mark.parametrize("is_functional", [False, True])
def test_written_buffers_are_state_and_written_inputs_are_outputs(ci, is_functional):
    class Summing(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.tensor([1.0, 2.0]))

        def forward(self, x):
            self.total[1:] += x.sum()
            x.neg_()
            return self.total * 2

    program = torch.export.export(Summing(), (torch.ones(3),))
    engine = ci.compile(program.run_decompositions() if is_functional else program, device="cpu")
    context, x = engine.context(), torch.ones(3)
    assert [each.name for each in engine.states] == ["total"]
    for total in (5, 8):
        assert {name: each.tolist() for name, each in context(x).items()} == {
            "output0": [2, 2 * total],
            "next_x": [-1] * 3,
        }
    context.reset_state()
    assert context.read_state("total").tolist() == [1, 2]


@pytest.mark.filterwarnings("ignore")
def test_a_16_bit_module_sets_the_precision_and_keeps_its_types(ci):
    module, x = nn.Linear(4, 2).half(), torch.randn(3, 4).half()
    engine = ci.compile(module, x, device="cpu")
    assert ("precision", "fp16") in engine.options
    torch.testing.assert_close(engine(x)["output0"], module(x).detach())


def test_what_is_not_supported_is_named(ci):
    with pytest.raises(ci.UnsupportedError, match=r"aten\.digamma node 'digamma', aten\.lgamma node"):
        ci.compile(Call(lambda x, y: x.lgamma() + y.digamma()), (torch.ones(2), torch.ones(2)))
    with (
        pytest.warns(ci.CastironWarning),
        pytest.raises(ci.UnsupportedError, match=r"'0/batch_norm'.*call eval\(\)"),
    ):
        ci.compile(nn.Sequential(nn.BatchNorm1d(2)), torch.ones(3, 2))
    with pytest.raises(ci.InvalidError, match="traced on examples"):
        ci.compile(nn.ReLU())


class Touches:
    """Makes a file if it is ever unpickled."""

    def __reduce__(self):
        return open, ("unpickled", "w")


def first_weight(entries):
    return entries[WEIGHTS_FILE]["config"]["0.weight"]


def as_pickle(entries):
    first_weight(entries)["use_pickle"] = True
    entries["model/data/weights/" + first_weight(entries)["path_name"]] = pickle.dumps(Touches())


def expanded(entries):
    first_weight(entries)["tensor_meta"] |= {
        "sizes": [{"as_int": 1 << 20}] * 2,
        "strides": [{"as_int": 0}] * 2,
    }


DAMAGES = {
    "is a pickle, which is never loaded": as_pickle,
    "is expanded to": expanded,
    "too few": lambda entries: first_weight(entries)["tensor_meta"].update(storage_offset={"as_int": 1}),
    "no tensor can have": lambda entries: first_weight(entries)["tensor_meta"].update(
        storage_offset={"as_int": -1}
    ),
    "lacks 'data/weights/../../etc'": lambda entries: first_weight(entries).update(path_name="../../etc"),
    "the program is damaged": lambda entries: entries[PROGRAM_FILE].pop("graph_module"),
    "nested over 100 deep": lambda entries: entries.update({PROGRAM_FILE: "[" * 100000}),
    "version 9 of PyTorch's schema": lambda entries: entries[PROGRAM_FILE]["schema_version"].update(major=9),
    "cannot be checked": lambda entries: entries[PROGRAM_FILE].update(guards_code=["open('unpickled', 'w')"]),
    "unpacks to over 20 times its size": lambda entries: entries.update({PROGRAM_FILE: " " * (100 << 20)}),
    "no exported program": lambda entries: entries.pop(PROGRAM_FILE),
    "PyTorch 2.9 or later": lambda entries: entries.update({"model/data/weights/model.pt": b""}),
}


@pytest.mark.parametrize("complaint", DAMAGES)
def test_a_hostile_archive_is_refused(castiron, saved, tmp_path, complaint):
    path = rewritten(saved[1], DAMAGES[complaint], zipfile.ZIP_DEFLATED)
    castiron.refuses("build", path, "-o", "plan", "--device=cpu", saying=[complaint])
    assert not (tmp_path / "unpickled").exists()


def test_damage_and_other_archives_are_told_apart(castiron, saved, tmp_path):
    module, path = saved
    content = path.read_bytes()
    place = content.index(module[0].weight.detach().numpy().tobytes())
    for damaged in (content[:-200], content[:place] + b"\xff" + content[place + 1 :]):
        path.write_bytes(damaged)
        castiron.refuses("build", path, "-o", "plan", "--device=cpu", saying=["truncated or damaged"])
    torch.save(module.state_dict(), tmp_path / "weights.pt")
    castiron.refuses("build", "weights.pt", "-o", "plan", saying=["a PyTorch checkpoint", "torch.export"])
