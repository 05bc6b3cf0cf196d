"""Branches, loops, sequences and functions."""

import pytest
from onnx_compare import build, check, make_feeds, parse, results, run_words

CONSTANTS = "<int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] second = {1}, bool yes = {1}>"


def test_branches_differ_in_extent_and_nest(castiron):
    model = parse(f"""(float[n,3] x, bool a, bool b) => (float[?,?] y)
        {CONSTANTS} {{
        y = If(a) <then_branch = t () => (float[?,?] r) {{ r = Concat<axis=0>(x, x) }},
                   else_branch = e () => (float[?,?] s) {{
            s = If(b) <then_branch = t2 () => (float[?,?] u) {{ u = Transpose(x) }},
                       else_branch = e2 () => (float[?,?] v) {{ i = NonZero(x) v = Cast<to=1>(i) }}>
        }}>
    }}""")
    check(castiron, model, *({"n": 2, "a": a, "b": b} for a, b in ((1, 0), (0, 1), (0, 0))))


def test_squeeze_of_a_dynamic_axis_keeps_one_branch(castiron):
    model = parse(f"""(float[3,n] x) => (float[?] y)
        {CONSTANTS} {{
        extent = Shape<start=1>(x)
        single = Equal(extent, second)
        y = If(single) <then_branch = t () => (r) {{ r = Squeeze(x, second) }},
                        else_branch = e () => (s) {{ s = Identity(x) }}>
    }}""")
    assert "cannot take one of its branches" in build(castiron, model).stderr
    feeds = make_feeds(model, {"n": 1})
    assert results(castiron, model, feeds)[0].tolist() == feeds["x"][:, 0].tolist()
    castiron.refuses(
        *run_words(castiron, model, make_feeds(model, {"n": 2})), saying=["If node 'y'", "--shape"]
    )


@pytest.mark.parametrize("condition", ["yes", "go"])
def test_loop_grows_a_value_and_stacks_another(castiron, condition):
    model = parse(f"""(float[n,2] x, int64 trips, bool go) => (float[?,2] grown, float[?,?] sums)
        {CONSTANTS} {{
        grown, sums = Loop(trips, {condition}, x)
            <body = b (int64 i, bool c, float[?,2] v) => (bool d, float[?,2] w, float[2] s) {{
            d = Identity(c)
            step = Cast<to=1>(i)
            more = Mul(x, step)
            w = Concat<axis=0>(v, more)
            s = ReduceSum<keepdims=0>(w, first)
        }}>
    }}""")
    check(
        castiron,
        model,
        {"n": 2, "trips": 4, "go": 1},
        {"n": 1, "trips": 1, "go": 1},
        {"n": 3, "trips": 0, "go": 0},
    )


def test_loop_collects_a_ragged_sequence(castiron):
    model = parse(
        f"""(float[2,n] x, int64 trips, int64 place)
        => (float[2,?] all, float[2,?] picked, int64 count)
        {CONSTANTS} {{
        none = SequenceEmpty()
        parts = Loop(trips, yes, none)
            <body = b (int64 i, bool c, seq(float[2,?]) old) => (bool d, seq(float[2,?]) new) {{
            d = Identity(c)
            next = Add(i, second)
            part = Slice(x, first, next, second)
            new = SequenceInsert(old, part, zero)
        }}>
        fewer = SequenceErase(parts, place)
        all = ConcatFromSequence<axis=1>(fewer)
        picked = SequenceAt(parts, place)
        count = SequenceLength(fewer)
    }}"""
    )
    check(castiron, model, {"n": 5, "trips": 4, "place": 0}, {"n": 2, "trips": 3, "place": -2})


@pytest.mark.parametrize("extent", ["n", "5"])
def test_split_to_sequence(castiron, extent):
    model = parse(f"""(float[2,{extent}] x)
        => (float[2] last, float[?,2] stacked, float[2,?] tail, float[2,?] negated)
        <int64 two = {{2}}, int64 end = {{-1}}> {{
        columns = SplitToSequence<axis=1, keepdims=0>(x)
        last = SequenceAt(columns, end)
        stacked = ConcatFromSequence<axis=0, new_axis=1>(columns)
        pairs = SplitToSequence<axis=1>(x, two)
        tail = SequenceAt(pairs, end)
        kept = SplitToSequence<axis=-1>(x)
        column = SequenceAt(kept, two)
        both = SequenceConstruct(x, tail, column)
        mapped = SequenceMap(both)
            <body = b (float[2,?] item) => (float[2,?] result) {{ result = Neg(item) }}>
        negated = ConcatFromSequence<axis=1>(mapped)
    }}""")
    check(castiron, model, {"n": 5}, {"n": 4})


def test_sequences_as_pytorch_exports_unbind_and_repeat_interleave(castiron):
    model = parse(f"""(float[n,3] x, int64[n] counts) => (float[?,3] y)
        {CONSTANTS} {{
        length = Shape(counts)
        ones = ConstantOfShape<value = int64[1] {{1}}>(length)
        repeats = SplitToSequence(counts, ones)
        rows = SplitToSequence<keepdims=0>(x, one)
        none = SequenceEmpty()
        parts = Loop(length, yes, none)
            <body = b (int64[1] i, bool c, seq(float[?,3]) old) => (bool d, seq(float[?,3]) new) {{
            d = Identity(c)
            row = SequenceAt(rows, i)
            count = SequenceAt(repeats, i)
            width = Shape(row)
            shape = Concat<axis=0>(count, width)
            part = Expand(row, shape)
            new = SequenceInsert(old, part)
        }}>
        y = ConcatFromSequence<axis=0>(parts)
    }}""")
    feeds = make_feeds(model, {"n": 3, "counts": [2, 0, 3]})
    build(castiron, model)
    assert results(castiron, model, feeds)[0].tolist() == feeds["x"].repeat([2, 0, 3], 0).tolist()


def test_scan_with_axes_and_directions(castiron):
    model = parse("""(float[2] start, float[2,n] x) => (float[2] total, float[2,n] steps) {
        total, steps = Scan(start, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[-1], scan_output_directions=[1],
            body = b (float[2] old, float[2] item) => (float[2] new, float[2] shown) {
                new = Add(old, item)
                shown = Mul(new, start)
        }>
    }""")
    check(castiron, model, {"n": 4}, {"n": 1})


def test_functions_pass_attributes_on(castiron):
    header = '<domain: "my", opset_import: ["": 21, "my": 1]>'
    functions = f"""
        {header} Leak <slope: float = 0.5> (a) => (b) {{ b = LeakyRelu<alpha: float = @slope>(a) }}
        {header} Twice <rate> (a) => (c) {{ b = my.Leak<slope: float = @rate>(a) c = my.Leak(b) }}"""
    model = parse("(float[n] x) => (float[n] y) { y = my.Twice<rate=0.1>(x) }", functions=functions)
    check(castiron, model, {"n": 9})
