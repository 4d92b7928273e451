import sys
from subprocess import CompletedProcess

import pytest

from graphmill import cli


@pytest.fixture
def graphmill(monkeypatch, capsys):
    """Run the command line in this process, which saves importing torch for each command."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["graphmill", *arguments])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return CompletedProcess(arguments, ending.value.code, *capsys.readouterr())

    return run
