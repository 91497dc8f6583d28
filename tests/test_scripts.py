"""The set-up that the README's two commands share."""

import sys
import zipfile
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from scripts import environment

DEBIAN_PYTHON = "3.11.2"  # of Debian 12


def test_every_pin_installs_on_debians_python():
    lines = (environment.ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split()[0].split("==") for line in lines if "==" in line)
    pins = {canonicalize_name(name): version for name, version in pins.items()}
    needs = {
        each.name: SpecifierSet(each.metadata.get("Requires-Python", ""))
        for each in distributions()
        if pins.get(canonicalize_name(each.name)) == each.version
    }
    assert needs
    assert [name for name, versions in needs.items() if DEBIAN_PYTHON not in versions] == []


def test_a_pin_that_needs_another_python_is_named_as_the_cause(tmp_path, monkeypatch):
    """The real pip, on an index that is a directory."""
    page = tmp_path / "index/sample"
    page.mkdir(parents=True)
    links = []
    for version, python in (("1", "3"), ("2", "99")):
        name = f"sample-{version}-py3-none-any.whl"
        zipfile.ZipFile(page / name, "w").close()
        links.append(f'<a href="{name}" data-requires-python="&gt;={python}">{name}</a>')
    (page / "index.html").write_text("<!DOCTYPE html>" + "".join(links))
    (tmp_path / "constraints.txt").write_text("sample==2\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.setenv("PIP_INDEX_URL", page.parent.as_uri())
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL", raising=False)
    monkeypatch.setattr(environment, "ROOT", tmp_path)
    monkeypatch.setattr(environment, "PYTHON", Path(sys.executable))

    with pytest.raises(SystemExit) as failure:
        environment.install("sample")
    assert "Requires-Python >=99" in str(failure.value)
    assert f"Python {sys.version.split()[0]} failed" in str(failure.value)
