"""The backend of torch.compile. CASTIRON_DEVICE=cuda runs it on a GPU, where more is tested."""

import copy
import gc
import importlib
import os
import threading
import warnings

import numpy as np
import pytest

torch = pytest.importorskip("torch")
nn = torch.nn
assert_close = torch.testing.assert_close

DEVICE = os.environ.get("CASTIRON_DEVICE", "cpu")
on_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")


@pytest.fixture(autouse=True)
def backend(ci):
    importlib.import_module("castiron.torch")
    torch.compiler.reset()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("error", ci.CastironWarning)
        yield


@pytest.fixture
def builds(monkeypatch):
    """The engines that the backend has built."""
    part, built = importlib.import_module("castiron._torch.part"), []
    build = part.compile_whole
    monkeypatch.setattr(part, "compile_whole", lambda *given: built.append(build(*given)) or built[-1])
    return built


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="castiron", dynamic=dynamic, options={"effort": 0, **options})


def normal(*shape):
    return torch.randn(shape, device=DEVICE)


def network():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(8, 4)).to(DEVICE).eval()


def test_a_module_is_one_plan_that_holds_its_weights(builds):
    module, x = network(), normal(2, 3, 8, 8)
    run = compiled(module)
    for _ in range(3):
        assert_close(run(x), module(x))
    assert [len(engine.inputs) for engine in builds] == [1]


def test_nested_inputs_and_outputs_are_kept():
    def function(pair, named):
        return {"sum": pair[0] + pair[1], "rest": [named["x"].relu(), None, 3, named["x"].shape[0]]}

    given = (normal(2), normal(2)), {"x": normal(4)}
    assert_close(compiled(function)(*given), function(*given))


@pytest.mark.parametrize("dynamic", [None, True])
def test_changing_shapes_share_a_plan(builds, dynamic):
    module = nn.TransformerDecoderLayer(16, 2, 32).to(DEVICE).eval()
    run = compiled(module, dynamic)
    for shape in ((2, 5), (3, 7), (4, 9), (6, 3)):
        x = normal(*shape, 16)
        assert_close(run(x, x + 1), module(x, x + 1), atol=1e-4, rtol=1e-4)
    assert len(builds) == (1 if dynamic else 2)


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_paths_of_transformer_layers_are_compiled(builds, norm_first):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=norm_first).to(DEVICE).eval()
    x, padding = normal(2, 5, 16), torch.arange(5, device=DEVICE).expand(2, 5) > 3

    def function(x):
        return layer(x, src_key_padding_mask=padding)[:, :4], *layer.self_attn(x, x, x)

    assert_close(compiled(function)(x), function(x), atol=1e-4, rtol=1e-4)
    assert builds


def test_a_recurrent_layer_is_compiled(builds):
    module, x = nn.LSTM(8, 16, 2, bidirectional=True).to(DEVICE).eval(), normal(5, 3, 8)
    run = compiled(lambda x: module(x)[0])
    for _ in range(2):
        assert_close(run(x), module(x)[0], atol=1e-4, rtol=1e-4)
    assert [len(engine.inputs) for engine in builds] == [1]


def test_constants_from_the_host_are_compiled_too(builds):
    def function(x):
        y = x.clone()
        y[0] = 3
        first, second = torch.arange(8.0).chunk(2)
        return y * (first + second * torch.tensor(2)).to(x.device), first

    x = normal(2, 4)
    assert_close(compiled(function)(x), function(x))
    assert len(builds) == 1


def test_a_result_that_a_plan_lacks_leaves_its_node_to_pytorch(ci):
    def function(x):
        return nn.functional.adaptive_max_pool1d(x * 2, 3, return_indices=True)[1] + 1

    x = normal(2, 7)
    with pytest.warns(ci.CastironWarning, match="adaptive_max_pool1d.*its result 1"):
        assert_close(compiled(function)(x), function(x))


def test_numbers_from_python_may_change():
    def function(x, count, scale):
        return x[:count] * scale + count

    run, x = compiled(function), normal(9)
    for given in ((2, 0.5), (3, 1.5), (4, 1.5), (-2, 2.5)):
        assert_close(run(x, *given), function(x, *given))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("casts", [False, True])
def test_it_follows_dtypes_and_autocast(builds, dtype, casts):
    module, x = network(), normal(2, 3, 8, 8)
    expected = module(x)
    warnings.filterwarnings("ignore", "the CPU computes in FP32")
    with torch.autocast(DEVICE, dtype, enabled=casts):
        result = compiled(module)(x) if casts else compiled(module.to(dtype))(x.to(dtype))
    assert result.dtype == dtype
    assert_close(result.float(), expected, atol=0.02, rtol=0)
    assert dict(builds[0].options)["precision"] == {torch.float16: "fp16", torch.bfloat16: "bf16"}[dtype]


def test_results_have_the_strides_of_eager_mode():
    module = nn.Conv2d(4, 8, 3).to(DEVICE, memory_format=torch.channels_last)
    x = normal(2, 4, 6, 6).contiguous(memory_format=torch.channels_last)
    assert_close(compiled(module)(x), module(x), check_stride=True)
    assert_close(compiled(module)(x[:, :, ::2]), module(x[:, :, ::2]))


def test_other_operators_are_left_to_pytorch_and_named(ci, builds):
    def function(x):
        first, second = (x * 2).chunk(2)
        with torch.autocast(DEVICE, torch.bfloat16):
            return (
                torch.fft.rfft(first).abs().sum()
                + torch.special.i0(second).reshape(x.shape[0] // 2, -1).relu()
            )

    with pytest.warns(ci.CastironWarning, match=r"PyTorch runs aten\.fft_rfft.*aten\.special_i0"):
        run = compiled(function, dynamic=True)
        for x in (normal(4, 6), normal(8, 5)):
            assert_close(run(x), function(x), atol=1e-4, rtol=1e-4)
    assert builds
    torch.compiler.reset()
    with pytest.raises(Exception, match=r"allow_fallback is False.*aten\.fft_rfft"):
        compiled(function, allow_fallback=False)(normal(4, 6))


def test_writes_and_views_reach_the_callers_tensors(ci):
    def function(x, cache):
        y = x.sin()
        cache[1:3] = y[:2]
        return x.t(), y, y[0], cache.sum()

    x, cache = normal(3, 4), normal(5, 4)
    expected_cache = cache.clone()
    expected = function(x, expected_cache)
    with pytest.warns(ci.CastironWarning, match="writes in place"):
        results = compiled(function)(x, cache)
    assert_close((*results, cache), (*expected, expected_cache))
    assert (results[0].data_ptr(), results[1].data_ptr()) == (x.data_ptr(), results[2].data_ptr())


def test_random_numbers_come_from_pytorchs_generator(ci):
    def function(x):
        return torch.dropout(x * 2, 0.5, True) + torch.rand_like(x)

    x, results = normal(50), []
    with pytest.warns(ci.CastironWarning, match="generator"):
        for each in (function, compiled(function)):
            torch.manual_seed(1)
            results.append(each(x))
    assert_close(*results)


CHANGES = {
    "in place": lambda module: module[0].weight.mul_(2),
    "through data": lambda module: module[0].weight.data.mul_(2),
    "new data": lambda module: setattr(module[5].weight, "data", module[5].weight.data * 2),
    "new parameter": lambda module: setattr(module[5], "bias", nn.Parameter(normal(4))),
    "buffer": lambda module: module[1].running_mean.add_(1),
    "state_dict": lambda module: module.load_state_dict(network().state_dict()),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("infers", [False, True])
def test_changed_weights_are_never_stale(change, infers):
    with torch.inference_mode(infers), torch.no_grad():
        module, x = network(), normal(2, 3, 8, 8)
        run = compiled(module)
        before = run(x)
        CHANGES[change](module)
        assert_close(run(x), module(x))
        assert not torch.allclose(before, module(x))


@pytest.mark.parametrize("change", ["through data", "new data"])
def test_a_weight_that_keeps_changing_becomes_an_input(builds, change):
    module, x = network(), normal(2, 3, 8, 8)
    run = compiled(module)
    for _ in range(7):
        assert_close(run(x), module(x), atol=1e-4, rtol=1e-4)
        CHANGES[change](module)
    assert [len(engine.inputs) for engine in builds] == [1, 1, 2]


def test_a_change_is_seen_by_every_plan_that_holds_the_weight(builds):
    layer, x = nn.Linear(4, 4).to(DEVICE), normal(2, 4)
    functions = (lambda x: layer(x).relu(), lambda x: layer(x).tanh())
    runs = [compiled(each) for each in functions]
    for step in (lambda: None, layer.weight.data_ptr, lambda: None, lambda: layer.weight.data.neg_()):
        step()
        assert_close([each(x) for each in runs], [each(x) for each in functions])
    assert len(builds) == 4


class ForeignArray:
    """As CuPy's does, it keeps the tensor whose address it has taken."""

    def __init__(self, tensor):
        self.owner = tensor
        if tensor.is_cuda:
            self.__cuda_array_interface__ = tensor.__cuda_array_interface__
        else:
            self.__array_interface__ = {
                "data": (tensor.data_ptr(), False),
                "shape": tensor.shape,
                "typestr": "<f4",
            }

    def view(self):
        return torch.as_tensor(self if self.owner.is_cuda else np.asarray(self))


def in_numpy(module):
    if DEVICE != "cpu":
        pytest.skip("NumPy's memory is the host's")
    return module[5].weight.detach().numpy()


LOANS = {
    "numpy": in_numpy,
    "dlpack": lambda module: torch.from_dlpack(module[5].weight.detach()),
    "dlpack of a buffer": lambda module: torch.from_dlpack(module[1].running_var),
    "array interface": lambda module: ForeignArray(module[5].weight.detach()).view(),
    "array interface of a buffer": lambda module: ForeignArray(module[1].running_var).view(),
}


@pytest.mark.parametrize("loan", LOANS)
@pytest.mark.parametrize("is_built_first", [False, True])
@pytest.mark.parametrize("has_autograd_graph", [False, True])
def test_a_weight_that_another_library_has_is_read_in_each_call(ci, loan, is_built_first, has_autograd_graph):
    module, x = network(), normal(2, 3, 8, 8)
    _kept = with_gradients(module) if has_autograd_graph else None
    run = compiled(module)
    if is_built_first:
        run(x)
    array = LOANS[loan](module)
    with pytest.warns(ci.CastironWarning, match="share their memory"):
        before = run(x)
    array *= 2
    assert_close(run(x), module(x))
    assert not torch.allclose(before, module(x))


def with_gradients(module):
    with torch.enable_grad():
        return module(normal(2, 3, 8, 8))


@pytest.mark.parametrize(
    "keep",
    [
        nn.Module.state_dict,
        with_gradients,
        lambda module: (module[0].weight.data, module[1].running_mean[:2]),
    ],
)
def test_what_pytorch_keeps_of_a_weight_leaves_it_in_the_plan(builds, keep):
    module = network()
    _kept = keep(module)
    compiled(module)(normal(2, 3, 8, 8))
    assert [len(engine.inputs) for engine in builds] == [1]


def test_modules_of_one_class_keep_their_own_plans_until_they_are_freed(builds):
    modules, x = [network(), network()], normal(2, 3, 8, 8)
    for module in modules * 2:
        assert_close(compiled(module)(x), module(x))
    assert len(builds) == 2
    (part,) = [
        each
        for each in gc.get_objects()
        if type(each).__name__ == "Part" and len(getattr(each, "_plans", ())) == 2
    ]
    del modules, module
    gc.collect()
    assert not part._plans


def test_a_call_that_needs_gradients_gets_them(ci):
    module, x = network(), normal(2, 3, 8, 8)
    reference, run = copy.deepcopy(module), compiled(module)
    run(x)
    with torch.enable_grad(), pytest.warns(ci.CastironWarning, match="needs gradients"):
        for each in (run, reference):
            each(x).sum().backward()
    assert_close(module[0].weight.grad, reference[0].weight.grad)


def test_training_mode_updates_the_statistics(ci):
    module, x = network().train(), normal(2, 3, 8, 8)
    reference, run = copy.deepcopy(module), compiled(module)
    with pytest.warns(ci.CastironWarning, match="training mode"):
        for _ in range(2):
            assert_close(run(x), reference(x))
    assert_close(module.state_dict(), reference.state_dict())


def test_an_option_that_names_tensors_is_refused():
    with pytest.raises(Exception, match="cannot take the option 'shapes'"):
        compiled(network(), shapes={"x": (1,)})(normal(2, 3, 8, 8))


def test_threads_share_a_compiled_module():
    module, given = network(), [normal(2, 3, 8, 8) for _ in range(4)]
    run, results = compiled(module), {}
    run(given[0])

    @torch.no_grad()
    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()) if DEVICE != "cpu" else torch.no_grad():
            results[number] = [run(given[number]) for _ in range(50)]

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    if DEVICE != "cpu":
        torch.cuda.synchronize()
    assert_close(results, {number: [module(x)] * 50 for number, x in enumerate(given)})


def test_an_index_out_of_range_is_an_error(ci):
    if DEVICE != "cpu":
        pytest.skip("as in PyTorch, it ends the use of the GPU")
    with pytest.raises(ci.InvalidError, match="out of range"):
        compiled(nn.Embedding(4, 3))(torch.tensor([4]))


@on_gpu
def test_a_call_is_queued_on_the_current_stream():
    module, x = network(), normal(2, 3, 8, 8)
    run, stream = compiled(module), torch.cuda.Stream()
    expected = run(x * 2)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        run(x * 1)
        torch.cuda._sleep(400_000_000)
        result = run(x * 2)
        assert not stream.query()
    stream.synchronize()
    assert_close(result, expected)


@on_gpu
def test_a_cuda_graph_replays_it_until_the_weights_change(ci):
    module = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 4)).cuda()
    run, graph, ids = compiled(module), torch.cuda.CUDAGraph(), torch.tensor([1, 2], device="cuda")
    run(ids)
    module[1].weight.data_ptr()
    with torch.cuda.graph(graph):
        result = run(ids)
    ids += 3
    graph.replay()
    assert_close(result, module(ids))
    module[1].weight.data.neg_()
    with pytest.raises(ci.InvalidError, match="capture it again"):
        graph.replay()


def captured(work):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, work()


@on_gpu
@pytest.mark.parametrize("order", ["captured first", "built first", "captured before the import"])
def test_a_cuda_graph_that_writes_weights_leaves_none_stale(builds, order):
    module, x = network(), normal(2, 3, 8, 8)
    run = compiled(module)
    if order == "built first":
        run(x)
    step, _ = captured(lambda: module[5].weight.data.mul_(1.5))
    if order == "captured before the import":
        del step.castiron_capture
        warnings.filterwarnings("ignore", "this CUDA graph may write any weight")
    for _ in range(5):
        assert_close(run(x), module(x))
        step.replay()
    assert len(builds) <= 3


@on_gpu
def test_a_cuda_graph_may_write_weights_and_then_run_the_module():
    module, x = network(), normal(2, 3, 8, 8)
    run = compiled(module)
    run(x)
    graph, (_, result) = captured(lambda: (module[5].weight.data.mul_(2), run(x)))
    for _ in range(3):
        graph.replay()
        assert_close(result, module(x))


@on_gpu
def test_the_graphs_of_two_modules_do_not_disturb_each_other(monkeypatch):
    modules, x, graphs = [network(), network()], normal(2, 3, 8, 8), []
    expected = [module(x) for module in modules]
    for run in map(compiled, modules):
        run(x)
        graphs.append(captured(lambda run=run: run(x)))
    monkeypatch.delattr("castiron._torch.weights.digest_of")
    for graph, _ in graphs * 2:
        graph.replay()
    assert_close([result for _, result in graphs], expected)


@on_gpu
def test_a_weight_that_another_process_has_is_read_in_each_call(ci):
    module, x = network(), normal(2, 3, 8, 8)
    torch.multiprocessing.reductions.reduce_tensor(module[5].weight.detach())
    with pytest.warns(ci.CastironWarning, match="share their memory"):
        assert_close(compiled(module)(x), module(x))


@on_gpu
def test_inductors_cuda_graphs_work_beside_a_plan(builds):
    module, x = network(), normal(2, 3, 8, 8)
    run, other = compiled(module), torch.compile(nn.Linear(4, 4).cuda(), mode="reduce-overhead")
    results = [other(run(x)).clone() for _ in range(5)]
    assert_close(results[0], results[-1])
    assert len(builds) == 1
