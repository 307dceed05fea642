import ast
import subprocess
import sys
from pathlib import Path

import pytest

import jaxbounds as jb


def run(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_importing_the_package_does_not_import_jax():
    assert run("import sys, jaxbounds; print('jax' in sys.modules)") == "False"


@pytest.mark.exhaustive
def test_loading_everything_changes_no_setting_and_starts_no_back_end():
    program = """
import sys, jax, optax
before = dict(jax.config.values)
from jaxbounds import *
changed = [name for name, value in before.items() if jax.config.values[name] != value]
jax.config.update("jax_num_cpu_devices", 3)  # refused once a back end has started
print(changed, jax.device_count("cpu"), {"matplotlib", "sklearn", "numba"} & set(sys.modules))
"""
    assert run(program) == "[] 3 set()"


def test_the_stub_lists_what_the_package_loads():
    stub = ast.parse(Path(jb.__file__).with_suffix(".pyi").read_text("utf-8"))
    names = [node.asname for node in ast.walk(stub) if isinstance(node, ast.alias)]
    assert sorted(names) == sorted([*jb.__all__, "plot", "sklearn"])


def test_a_module_shows_only_what_it_exports():
    modules = [jb.plot, jb.sklearn, jb.online.regret, jb.online.adversaries]
    for module in modules + [getattr(jb, name) for name in jb._MODULES]:
        assert {name for name in dir(module) if name[0] != "_"} == set(module.__all__)


def test_a_missing_extra_says_what_to_install():
    program = """
import sys, jaxbounds
sys.modules["sklearn"] = None
try:
    jaxbounds.sklearn
except ImportError as error:
    print(error)
"""
    assert 'pip install "jaxbounds[sklearn]"' in run(program)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'kl_upper'"):
        _ = jb.kl_upper
