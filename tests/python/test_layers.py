"""The lint's check of what may include what."""

import pytest

from scripts.check_layers import faults


def check(folder, user, header):
    (folder / user).parent.mkdir(parents=True)
    (folder / user).write_text(f'#include <vector>\n#include "{header}"\n')
    return list(faults(folder))


@pytest.mark.parametrize(
    ("user", "header", "words"),
    [
        ("runtime/engine.cpp", "ir/graph.h", "goes up from runtime/ to ir/"),
        ("runtime/cpu/gemm/a.h", "runtime/executor.h", "goes up from runtime/cpu/ to runtime/"),
        ("targets/cuda/a.cpp", "targets/choose.h", "goes up"),
        ("fusion/a.cpp", "../compiler/variant.h", "is relative"),
        ("runner/a.cpp", "runtime/executor.h", "use castiron/c_api.h"),
        ("compiler/a.cpp", "targets/cuda/cuda_target.h", "ask the Target"),
        ("compiler/a.cpp", "runtime/cuda/device.h", "ask the Target"),
        ("targets/cuda/a.cpp", "targets/cpu/cpu_target.h", "ask the Target"),
    ],
)
def test_a_forbidden_include_is_named_with_its_line(tmp_path, user, header, words):
    [fault] = check(tmp_path, user, header)
    assert fault.startswith(f'{tmp_path / user}:2: "{header}"')
    assert words in fault


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ("compiler/a.cpp", "targets/target.h"),
        ("targets/cuda/gemm/a.cpp", "targets/target.h"),
        ("targets/choose.cpp", "targets/cuda/cuda_target.h"),
        ("base/a.cpp", "castiron/error.h"),
    ],
)
def test_an_include_that_goes_down_passes(tmp_path, user, header):
    assert check(tmp_path, user, header) == []


def test_a_folder_must_have_a_layer(tmp_path):
    assert "in no layer" in check(tmp_path, "new/a.cpp", "base/error.h")[0]
