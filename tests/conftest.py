import sys
from types import SimpleNamespace

import pytest


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process."""
    from bayes_ucbdqn.cli import main

    monkeypatch.setattr("gc.freeze", lambda: None)  # it would keep other tests' objects for ever

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["bayes-ucbdqn", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ended.value.code or 0, out=out, err=err)

    return run


@pytest.fixture(autouse=True)
def one_torch_thread():
    """Test workers share the cores, and torch's threads would spin against each other."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
