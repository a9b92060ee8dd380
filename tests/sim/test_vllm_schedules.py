"""Every request's times against those from vLLM 0.35.0's own scheduler (fixtures/README.md)."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dspark_sim

with tarfile.open(Path(__file__).parents[1] / "fixtures/vllm-schedules.tar.xz") as archive:
    FILES = {Path(member.name): archive.extractfile(member).read() for member in archive}
CASES = sorted({path.parent.name for path in FILES})


def test_all_cases_are_there():
    assert len(CASES) == 37


@pytest.mark.parametrize("case", CASES)
def test_every_request_is_served_as_vllm_serves_it(case):
    for path, content in FILES.items():
        if path.parent.name == case:
            Path(path.name).write_bytes(content)
    found = dspark_sim.run("experiment.yaml", records=True, workers=1).requests
    expected = pd.read_csv("expected.csv")
    first_token_ms = 1000 * found.sent_s + found.ttft_ms
    np.testing.assert_allclose(first_token_ms, expected.first_token_ms, rtol=0, atol=0.002)
    np.testing.assert_allclose(1000 * found.finish_s, expected.finish_ms, rtol=0, atol=0.002)
    assert found.preemptions.tolist() == expected.preemptions.tolist()
    assert found.cached_tokens.tolist() == expected.cached_tokens.tolist()
