"""Ctrl-C, exits and forks while an engine runs or is being built. Each case has a process of its own."""

import subprocess
import sys
import textwrap

import onnx
import pytest
from onnx_compare import parse

# It counts to `trips`.
LOOP = """(int64 trips, float[2] x) => (float[2] y) {
  y = Loop(trips, "", x) <body = body (int64 i, bool go, float[2] a) => (bool still, float[2] b) {
    still = Identity(go)
    one = Constant<value = float {1}>()
    b = Add(a, one)
  }>
}"""

PRELUDE = """
import itertools, os, signal, sys, threading, time
import castiron, numpy as np

loop = castiron.compile("loop.onnx", device="cpu", threads=2)

def count_to(trips):
    return loop(trips=np.int64(trips), x=np.zeros(2, "f4"))["y"].tolist()

def run_for_ever():
    count_to(1 << 62)

def chain(layers, width=64):
    # No two layers have one size, so each needs a kernel and timings of its own.
    net = castiron.Network()
    y = net.input("x", "float32", ["batch", width])
    for i in range(layers):
        weights = net.constant(np.eye(net.shape(y)[1], width + i, dtype="f4"))
        y = net.unary(f"act{i}", "relu", net.matmul(f"fc{i}", y, weights))
    net.mark_output("y", y)
    return net

def calibrate_for_ever():
    # No Python code runs for these batches, so nothing but the build itself can see a signal.
    batches = itertools.repeat(np.ones((4, 64), "f4"))
    chain(1).build(device="cpu", precision="int8", calibrate=batches)

def compile_kernels():
    chain(200).build(targets=["sm_90"], precision="fp16")

def tune():
    chain(200).build(device="cpu", effort=3, shapes={"x": (4096, 64)})
"""


@pytest.fixture
def run(ci, tmp_path, monkeypatch):
    """Runs a script after PRELUDE, asserts that it ends cleanly, and gives what it printed."""
    onnx.save(parse(LOOP), tmp_path / "loop.onnx")
    monkeypatch.setenv("CASTIRON_CACHE", str(tmp_path / "cache"))

    def run_script(script):
        command = [
            sys.executable,
            "-W",
            "ignore::DeprecationWarning",
            "-c",
            PRELUDE + textwrap.dedent(script),
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run_script


@pytest.mark.parametrize("work", ["run_for_ever", "calibrate_for_ever", "compile_kernels", "tune"])
def test_ctrl_c_ends_long_work_and_leaves_all_usable(run, work):
    script = f"""
        def finished():
            # Each finished kernel, and each layer's timings, is a file there.
            return sum(len(files) for _, _, files in os.walk("cache"))

        def interrupt(before=finished()):
            time.sleep(0.3)
            while {not work.endswith("for_ever")} and finished() == before:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt).start()
        try:
            {work}()
        except KeyboardInterrupt:
            built = chain(1).build(device="cpu")
            print(finished() < 150, count_to(3), built(x=np.ones((1, 64), "f4"))["y"].max())
    """
    assert run(script) == "True [3.0, 3.0] 1.0"


def test_a_handler_that_does_not_raise_lets_the_call_go_on(run):
    script = """
        seen = []
        def handle(*_):
            seen.append(count_to(2))
            if len(seen) == 3:
                raise TimeoutError
            signal.setitimer(signal.ITIMER_REAL, 0.05)
        signal.signal(signal.SIGALRM, handle)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            run_for_ever()
        except TimeoutError:
            print(seen)
    """
    assert run(script) == str(3 * [[2.0, 2.0]])


@pytest.mark.parametrize(
    "work",
    [
        "count_to(100)",
        "loop(trips=1, x=np.zeros(4, 'f4')[::2])",
        "run_for_ever()",
        "chain(1).build(device='cpu', effort=0)",
        "calibrate_for_ever()",
        "chain(1).build(device='cpu', precision='int8', calibrate=map(time.sleep, [1000]))",
        "compile_kernels()",
    ],
)
def test_python_exits_while_daemon_threads_work(run, work):
    script = f"""
        def work():
            while True:
                {work}
        for _ in range(2):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(1)
        print("done")
    """
    assert run(script) == "done"


def test_a_forked_child_uses_and_drops_engines_that_other_threads_were_calling(run):
    script = """
        import pickle
        wide, x = chain(1, 256).build(device="cpu", threads=2, effort=0), np.ones((512, 256), "f4")
        fresh = pickle.loads(pickle.dumps(wide))

        def call():
            while True:
                wide(x=x)

        def reload():
            global fresh
            while True:
                fresh = pickle.loads(pickle.dumps(wide))
                fresh(x=x[:1])

        for work in (call, reload, run_for_ever):
            threading.Thread(target=work, daemon=True).start()
        statuses = []
        for _ in range(20):
            time.sleep(0.01)
            if (child := os.fork()) == 0:
                signal.alarm(60)
                is_right = count_to(3) == [3, 3] and all((e(x=x)["y"] == 1).all() for e in (wide, fresh))
                del wide, fresh, loop
                sys.exit(0 if is_right else 1)
            statuses.append(os.waitpid(child, 0)[1])
        print(set(statuses))
    """
    assert run(script) == "{0}"


def test_ctrl_c_works_in_a_child_that_another_thread_forked(run):
    script = """
        def fork():
            if (child := os.fork()) == 0:
                signal.signal(signal.SIGALRM, lambda *_: os._exit(7))
                signal.alarm(1)
                run_for_ever()
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        thread = threading.Thread(target=fork)
        thread.start()
        thread.join()
    """
    assert run(script) == "7"
