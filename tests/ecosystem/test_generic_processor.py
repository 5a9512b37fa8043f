"""The kernels are compiled for the machine, so the other tests see only its own instructions."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_models_pass_their_tests_with_only_the_baseline_instructions():
    folders = TESTS / "models", TESTS / "detector"
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:xdist", *folders]
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-3000:]
