"""The HTML report, in Chromium."""

import html
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from cli_models import DIGITS, save_model
from onnx import TensorProto, helper

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
HOSTILE = "</script><img src=x onerror=document.title='taken'><!-- &amp; PROFILE_DATA"


def evaluate(page, script):
    """The value of a function's body, run after the page's own script."""
    probe = f"<script>document.body.textContent = JSON.stringify((() => {{ {script} }})())</script></body>"
    probed = page.with_name("probed.html")
    probed.write_text(page.read_text().replace("</body>", probe))
    flags = ["--headless", "--no-sandbox", f"--user-data-dir={page.parent / 'browser'}", "--dump-dom"]
    dom = subprocess.run(
        ["chromium", *flags, probed.as_uri()], capture_output=True, text=True, timeout=200, check=True
    ).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.S)[1]))


def products(path, names):
    nodes = [helper.make_node("MatMul", [f"t{i}", "w"], [f"t{i + 1}"], name) for i, name in enumerate(names)]
    kind = (TensorProto.FLOAT, [2, 4])
    return save_model(path, nodes, {"t0": kind}, {f"t{len(names)}": kind}, {"w": np.eye(4, dtype=np.float32)})


def test_the_profile_sorts_filters_and_selects(castiron, tmp_path):
    castiron("bench", DIGITS, "--report", "r.html", "--duration", 0.01, "--warm-up", 0)
    page = evaluate(
        tmp_path / "r.html",
        """
        const all = (query) => [...document.querySelectorAll(query)];
        all("th button")[1].click();
        const times = all("#rows tr").map((row) => Number(row.cells[1].textContent));
        all("#rows tr")[0].click();
        byId("filter").value = "maxpool";
        byId("filter").oninput();
        const shown = all("#rows tr:not([hidden])").length;
        return { times, shown, chosen: all(".chosen").length, dots: all("#roofline circle").length };
        """,
    )
    assert page["times"] == sorted(page["times"], reverse=True)
    assert (page["shown"], page["chosen"], page["dots"]) == (1, 4, len(page["times"]))


def test_names_stay_text_in_a_plan_for_another_machine(castiron, tmp_path):
    model = products(tmp_path / "m.onnx", [HOSTILE, "pinned"])
    flags = ("--target", "sm_87", "--precision", "fp16", "--pin-to-cpu", "pinned")
    castiron("build", model, "-o", "m.plan", "--report", "r.html", *flags)
    script = "return [document.title, document.images.length, rows.textContent, legend.textContent]"
    title, images, table, legend = evaluate(tmp_path / "r.html", script)
    assert (title, images) == ("m.onnx", 0)
    assert HOSTILE in table
    assert "cuda fp16" in legend
    assert "cpu fp32" in legend


def test_five_thousand_kernels(castiron, tmp_path):
    model = products(tmp_path / "m.onnx", [f"layer{i}" for i in range(5000)])
    castiron("build", model, "-o", "m.plan", "--report", "r.html", "--device", "cpu", "--effort", 0)
    script = (
        "return ['#graph rect', '#rows tr', '#memory rect'].map((q) => document.querySelectorAll(q).length)"
    )
    assert evaluate(tmp_path / "r.html", script) == [5000] * 3
