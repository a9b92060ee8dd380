import sys

import pytest

from tests.docs.runner import Reader


@pytest.fixture
def reader(cli, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # starting a pool costs more than an example
    yield Reader(cli, capsys)
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
