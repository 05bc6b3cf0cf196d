"""Each family of operators against PyTorch, from a .pt2 file. CASTIRON_DEVICE=cuda runs them on a GPU."""

import os

import pytest

torch = pytest.importorskip("torch")

from pytorch_cases import FAMILIES, Family, inputs  # noqa: E402

DEVICE = os.environ.get("CASTIRON_DEVICE", "cpu")
# PyTorch's decompositions of the others use operators that only its own back ends have.
DECOMPOSED = ["elementwise", "reductions", "shapes", "indexing", "writes", "matrices"]


def assert_same_results(engine, program, module, feeds):
    results = engine.run(feeds)
    expected = module(**feeds)
    nodes = program.graph.output_node().args[0][-len(expected) :]
    assert len(results) == len(expected)
    for number, (node, wanted) in enumerate(zip(nodes, expected, strict=True)):
        tolerance = {"rtol": 1e-4, "atol": 1e-5} if wanted.dtype == torch.float32 else {}
        torch.testing.assert_close(
            results[f"output{number}"],
            wanted,
            equal_nan=True,
            **tolerance,
            msg=lambda text, at=node: f"{at}: {text}",
        )


@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_a_family_matches_pytorch_at_two_batches(ci, name):
    if name == "recurrent" and torch.__version__ < (2, 16):
        pytest.skip("PyTorch 2.11 states a wrong shape for the last states of an LSTM")
    module, feeds = Family(FAMILIES[name]).eval(), inputs(3)
    axes = torch.export.ShapesCollection()
    for key in feeds.keys() - {"odd"}:
        axes[feeds[key]] = {0: torch.export.Dim.AUTO}
    program = torch.export.export(module, (), feeds, dynamic_shapes=axes)
    engine = ci.compile(program, device=DEVICE, effort=0)
    assert_same_results(engine, program, module, feeds)
    # PyTorch fixes the batch of these.
    if name not in ("indexing", "recurrent"):
        assert_same_results(engine, program, module, inputs(5))


@pytest.mark.parametrize("name", DECOMPOSED)
@torch.no_grad()
def test_a_family_matches_in_core_aten(ci, name):
    module, feeds = Family(FAMILIES[name]).eval(), inputs(3)
    program = torch.export.export(module, (), feeds).run_decompositions()
    assert_same_results(ci.compile(program, device=DEVICE, effort=0), program, program.module(), feeds)


def test_random_operators_have_their_distributions(ci):
    def draws(t):
        ones = t.x.new_ones(4000)
        yield from (torch.rand_like(ones), torch.randn(4000) * 2, torch.randint(2, 5, (4000,)).float())
        yield from (torch.bernoulli(ones * 0.2), torch.dropout(ones, 0.5, True), ones.clone().normal_(3, 0.5))

    engine = ci.compile(Family(draws), inputs(), device=DEVICE, effort=0, seed=1)
    found = [torch.std_mean(each) for each in engine.run(inputs()).values()]
    expected = [(12**-0.5, 0.5), (2, 0), ((2 / 3) ** 0.5, 3), (0.4, 0.2), (1, 1), (0.5, 3)]
    torch.testing.assert_close(torch.tensor(found), torch.tensor(expected), atol=0.1, rtol=0)
