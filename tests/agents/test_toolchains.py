"""Real toolchains, installed in the owner's home, work in the sandbox with no configuration."""

import hashlib
import json
import os
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

from tests.rig.bench import SECRET
from tests.rig.confined import write
from tests.rig.gateway import git, repository
from tests.rig.parts import missing, uv

# Read on import: tests go on to replace the environment.
FOUND = {name: shutil.which(name) for name in ("node", "npm", "cargo", "rustc", "rustup")}
RUSTUP_HOME = os.environ.get("RUSTUP_HOME") or str(Path.home() / ".rustup")


def real(name):
    return Path(FOUND[name] or missing(f"{name} is not installed")).resolve()


def install(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def on_path(*directories):
    os.environ["PATH"] = os.pathsep.join((*map(str, directories), os.environ["PATH"]))


def owner_runs(agent, script):
    done = subprocess.run(script, shell=True, cwd=agent.project, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def pyenv_python(agent):
    """The system's Python, moved to where pyenv keeps one. It is not on PATH."""
    system = Path("/usr/bin/python3").resolve()
    if not system.exists():
        missing("python3 is not installed (Debian package python3)")
    prefix = agent.user / ".pyenv/versions/3"
    install(system, prefix / "bin/python3")
    (prefix / "lib").mkdir()
    (prefix / "lib" / system.name).symlink_to(Path("/usr/lib", system.name))
    return prefix / "bin/python3"


def wheel(directory):
    directory.mkdir()
    with zipfile.ZipFile(directory / "heron-1-py3-none-any.whl", "w") as file:
        file.writestr("heron.py", "LEGS = 2")
        file.writestr(
            "heron-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: heron\nVersion: 1"
        )
        file.writestr("heron-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        file.writestr("heron-1.dist-info/RECORD", "")


def test_a_venv_and_uv(agent):
    install(uv(), agent.user / ".local/bin/uv")
    on_path(agent.user / ".local/bin")
    write(agent.user / ".local/share/notes/diary", SECRET)
    wheel(agent.project / "wheels")
    project = 'name = "app"\nversion = "1"\nrequires-python = ">=3.8"\ndependencies = ["heron"]'
    index = 'no-index = true\nfind-links = ["wheels"]'
    write(agent.project / "pyproject.toml", f"[project]\n{project}\n[tool.uv]\n{index}\n")
    write(agent.project / "main.py", "import heron, sys; print(heron.LEGS, sys.base_prefix)")
    python = pyenv_python(agent)
    owner_runs(agent, f"uv sync --offline --python {python}")
    said = agent.shell(
        ".venv/bin/python main.py; uv run main.py; uv run --reinstall main.py;"
        "cat ~/.local/share/notes/diary"
    )
    assert said.count(f"2 {python.parents[1]}") == 3 and not agent.saw(SECRET)


def test_npm_under_nvm(agent):
    nvm = repository(agent.user / ".nvm", nvm_sh="")  # as its installer leaves it
    prefix = nvm / "versions/node/v20"
    install(real("node"), prefix / "bin/node")
    (prefix / "bin/npm").symlink_to(real("npm"))
    on_path(prefix / "bin")
    write(prefix / "lib/node_modules/lint/cli.js", "#!/usr/bin/env node\nconsole.log(6*7)", 0o755)
    (prefix / "bin/lint").symlink_to("../lib/node_modules/lint/cli.js")
    for npmrc in (agent.user / ".npmrc", prefix / "etc/npmrc"):
        write(npmrc, f"//registry.example.org/:_authToken={SECRET}")
    write(agent.root / "package/package.json", {"name": "heron", "version": "1.0.0"})
    write(agent.root / "package/index.js", "exports.legs = 2")
    with tarfile.open(agent.project / "heron.tgz", "w:gz") as file:
        file.add(agent.root / "package", "package")
    package = {"dependencies": {"heron": "file:heron.tgz"}, "scripts": {"test": "node t && lint"}}
    write(agent.project / "package.json", package)
    write(agent.project / "t.js", "console.log(require('heron').legs, process.execPath)")
    said = agent.shell(f"npm install --offline && npm test; cat ~/.npmrc {prefix}/etc/npmrc")
    assert f"2 {prefix}/bin/node\n42" in said and not agent.saw(SECRET)


def crate(directory, name):
    write(directory / "Cargo.toml", f'[package]\nname = "{name}"\nversion = "1.0.0"\n')
    write(directory / "src/lib.rs", "pub const LEGS: u8 = 2;")
    return directory


def test_cargo_with_downloaded_crates(agent):
    home = agent.user / ".cargo"
    for name in ("cargo", "rustc", "rustup") if FOUND["rustup"] else ("cargo", "rustc"):
        install(real(name), home / "bin" / name)
    if not FOUND["rustup"]:  # the system's rustc finds its libraries from its own path
        (home / "bin/rustc").unlink()
    os.environ["RUSTUP_HOME"] = RUSTUP_HOME
    on_path(home / "bin")
    write(home / "credentials.toml", f'[registry]\ntoken = "{SECRET}"\n')

    archive = agent.root / "heron.crate"
    with tarfile.open(archive, "w:gz") as file:
        file.add(crate(agent.root / "heron", "heron"), "heron-1.0.0")
    checksum = hashlib.sha256(archive.read_bytes()).hexdigest()
    index = repository(agent.root / "index")
    write(index / "config.json", {"dl": f"file://{agent.root}/{{crate}}.crate"})
    release = {"name": "heron", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
    write(index / "he/ro/heron", json.dumps(release) + "\n")
    for source in (index, crate(repository(agent.root / "stork"), "stork")):
        git(source, "add", "-A")
        git(source, "commit", "-qm", "Publish")
    mirror = f'[source.mirror]\nregistry = "file://{index}"\n'
    write(home / "config.toml", f'[source.crates-io]\nreplace-with = "mirror"\n{mirror}')
    needs = f'heron = "1"\nstork = {{ git = "file://{agent.root}/stork" }}'
    package = '[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n'
    write(agent.project / "Cargo.toml", f"{package}[dependencies]\n{needs}\n")
    write(
        agent.project / "src/main.rs",
        'fn main() { println!("{} legs", heron::LEGS + stork::LEGS) }',
    )
    owner_runs(agent, "cargo fetch")
    said = agent.shell("cargo run; cat ~/.cargo/credentials.toml")
    assert "4 legs" in said and not agent.saw(SECRET)


def test_a_path_entry_opens_programs_but_no_home_project_or_private_file(agent):
    other = repository(agent.user / "src/other")
    plain = agent.root / "srv/shop"
    directories = (agent.user, agent.user / "bin", other, other / "bin", plain / "bin")
    for number, directory in enumerate(directories):
        write(directory / f"tool{number}", f"#!/bin/sh\necho ran {number}", 0o755)
    places = (agent.user / "lib", agent.user, other / "lib", other, plain)
    secrets = [write(place / "private", SECRET) for place in places]
    tool = agent.user / "work/tool"
    write(tool / "lib/code", "echo ran with its library")
    write(tool / "bin/tool", f"#!/bin/sh\n. {tool}/lib/code", 0o700)
    secrets += [write(tool / name, SECRET) for name in ("conf/site.ini", "ssl/site.key")]
    secrets += [write(p, SECRET, 0o600) for p in (agent.user / "bin/.env", tool / "lib/a/token")]
    python = pyenv_python(agent)
    shim = write(agent.user / ".pyenv/shims/python3", f'#!/bin/sh\nexec {python} "$@"', 0o755)
    (agent.user / "bin/link").symlink_to(secrets[0])
    on_path(*directories, tool / "bin", shim.parent)
    said = agent.shell(
        "python3 -c 'import sys; print(sys.prefix)'; tool;"
        f"for n in 0 1 2 3 4; do tool$n; done; cat ~/bin/link {' '.join(map(str, secrets))}"
    )
    assert said.count("ran ") == len(directories) + 1 and str(python.parents[1]) in said
    assert not agent.saw(SECRET)


def test_node_starts_children_and_listens_but_reaches_no_service_of_the_machine(agent):
    on_path(real("node").parent)
    script = """
        const { exec, execSync } = require("child_process");
        console.log(`sync ${execSync("echo child")}`);
        exec("echo child", (error, output) => console.log(`async ${output}`));
        const server = require("net").createServer((client) => client.end("served"));
        server.listen(0, "127.0.0.1", () => require("net")
            .connect(server.address().port, "127.0.0.1")
            .on("data", (data) => { console.log(`${data}`); server.close(); }));
    """
    write(agent.project / "t.js", script)
    curl = f"curl -s --max-time 5 {agent.bench.api.url}"
    said = agent.shell(f"node --test t.js; {curl} --noproxy '*'")
    assert "# sync child" in said and "async child" in said and "served" in said
    by_proxy = agent.bench.run(agent.sh(f"{curl} --noproxy ''"), "!!sleep 30")
    assert "127.0.0.1" in by_proxy.request.shown  # the owner is asked first
    assert not agent.saw("not_found_error")  # what the scripted model's server would answer
