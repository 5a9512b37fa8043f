"""The compiled kernels on disk."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stream_cluster
from stream_cluster.compiled.cache import sources_of

PACKAGE = Path(stream_cluster.__file__).parent
# It prints what a small kernel says of 50, and how often the kernel was compiled.
PROGRAM = """
import numpy as np
from stream_cluster.models import metrics
values = np.array([50.0])
print(metrics._is_in_range(values), len(metrics._is_in_range.stats.cache_misses))
"""


@pytest.mark.slow
def test_damage_and_edits_to_its_sources_compile_a_kernel_again_and_nothing_else_does(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "stream_cluster")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path)}

    def run():
        command = [sys.executable, "-c", PROGRAM]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    def edit(name, old, new):
        (package / name).write_text((package / name).read_text().replace(old, new))

    assert run() == "True 1"
    (file,) = tmp_path.rglob("*.nbc")
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    assert run() == "True 1"
    edit("models/base.py", "import", "import ")
    assert run() == "True 0"
    edit("compiled/simd.py", 'fcmp_ordered("<="', 'fcmp_ordered(">"')
    assert run() == "False 1"


@pytest.mark.slow
def test_the_digest_sees_every_import_of_a_kernels_sources():
    entries = [path for path in PACKAGE.rglob("*.py") if "\n@entry" in path.read_text()]
    assert len(entries) > 5
    for sources in map(sources_of, entries):
        assert PACKAGE / "models/base.py" not in sources
        for node in (node for path in sources for node in ast.parse(path.read_text()).body):
            if isinstance(node, ast.Import):
                assert not any(one.name.startswith("stream_cluster") for one in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level
                module = PACKAGE.parent / f"{node.module.replace('.', '/')}.py"
                assert module in sources or not module.exists()
