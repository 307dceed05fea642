import json

import pytest

from jaxbounds.cli import main
from jaxbounds.cli._parser import make_parser
from tests.optional import need_readers


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `jaxbounds` in a fresh folder, and returns its output: parsed, with `--json`."""
    need_readers()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXBOUNDS_TRACEBACK", "1")

    def run(line, *more):
        if "--plot" in [*line.split(), *more]:
            pytest.importorskip("matplotlib")
        status, (out, err) = main([*line.split(), *more]), capsys.readouterr()
        assert status == 0, err
        return json.loads(out, parse_constant=pytest.fail) if "--json" in line else out

    return run


@pytest.fixture
def read(tmp_path):
    """Reads some content, or a dict of it by path, as a command would. It keeps the `source`."""
    need_readers()
    from jaxbounds.cli._commands import vote
    from jaxbounds.cli._files import formats, logs, losses

    def run(contents, line="certify"):
        files = contents if isinstance(contents, dict) else {"data": contents}
        for name, content in files.items():
            (path := tmp_path / name).parent.mkdir(exist_ok=True)
            path.write_bytes(content.encode() if type(content) is str else content)
        name, *flags = line.split()
        options = make_parser().parse_args([name, *(str(tmp_path / x) for x in files), *flags])
        if name == "evaluate":
            return logs.read_log(formats.read_table(options), options)[:2]
        if name == "vote":
            *found, run.source = vote._read(options)
            return found
        found, run.source, _ = losses.read_losses(options)
        return found

    return run


@pytest.fixture
def refusal(command, capsys):
    """Runs `jaxbounds`, and returns the one line with which it fails."""

    def run(line, *more):
        if "--plot" in [*line.split(), *more]:
            pytest.importorskip("matplotlib")
        status, (out, err) = main([*line.split(), *more]), capsys.readouterr()
        assert (status in (1, 2), out, err.count("\n")) == (True, "", 1)
        return err

    return run
