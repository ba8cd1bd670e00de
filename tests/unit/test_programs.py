"""Runs each cmocka program, as built for release and under the sanitizers."""

import subprocess
from pathlib import Path

import pytest

from harness import BUILD, CONFORMANCE

RUN_ELSEWHERE = {"test_gpu", "test_launches", "test_families", "test_speech"}  # by tests/gpu and tests/models
NAMES = {source.stem for source in Path(__file__).parent.rglob("test_*.c")} - RUN_ELSEWHERE


@pytest.mark.parametrize("build", [".", "sanitized"])
@pytest.mark.parametrize("name", sorted(NAMES))
def test_unit(name, build, tiny, monkeypatch):
    monkeypatch.setenv("LATENT_TEST_MODEL", str(tiny))
    monkeypatch.setenv("LATENT_TEST_LLAMAGEN", str(CONFORMANCE / "llamagen"))
    result = subprocess.run([BUILD / build / "tests" / name], capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stderr
    assert "[  PASSED  ]" in result.stderr
