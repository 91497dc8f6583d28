"""The public package registries that a project's languages use, for `projects add` to offer."""

from pathlib import Path
from typing import NamedTuple


class Registry(NamedTuple):
    name: str
    manifests: tuple[str, ...]  # patterns for the files that show its use
    hosts: tuple[str, ...]


REGISTRIES = (
    Registry(
        "PyPI",
        ("pyproject.toml", "setup.py", "requirements*.txt", "Pipfile"),
        ("pypi.org", "files.pythonhosted.org"),
    ),
    Registry("npm", ("package.json",), ("registry.npmjs.org",)),
    Registry("Yarn", ("yarn.lock",), ("registry.yarnpkg.com",)),
    Registry("crates.io", ("Cargo.toml",), ("index.crates.io", "static.crates.io")),
    Registry("Go modules", ("go.mod",), ("proxy.golang.org", "sum.golang.org")),
    Registry("RubyGems", ("Gemfile",), ("rubygems.org", "index.rubygems.org")),
    Registry(
        "Maven Central", ("pom.xml", "build.gradle*"), ("repo.maven.apache.org", "repo1.maven.org")
    ),
    Registry("NuGet", ("*.sln", "*.[cf]sproj"), ("api.nuget.org",)),
)


def used_in(project: Path) -> list[Registry]:
    """Judged by the project's top directory and the visible ones in it, such as `frontend/`."""

    def has(manifest: str) -> bool:
        return any(project.glob(manifest)) or any(project.glob(f"[!.]*/{manifest}"))

    return [registry for registry in REGISTRIES if any(map(has, registry.manifests))]
