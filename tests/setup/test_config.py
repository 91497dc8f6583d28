"""A mistake in the config is told with the file, the key and the fix, and never with a value."""

from pathlib import Path

import pytest

from mailgate.config.base import ConfigError
from mailgate.config.file import parse

PATH = Path("/home/config.toml")
AGENT = "[local]\n[agents.a]\n"
PROJECT = "[local]\n[projects.p]\npath = 'p'\n"


def refusal(text):
    with pytest.raises(ConfigError) as raised:
        parse(text, PATH)
    said = str(raised.value)
    assert said.startswith(f"{PATH}: ") and "hunter2" not in said
    return said.removeprefix(f"{PATH}: ")


@pytest.mark.parametrize("end", ["", "\n", "\n\n[groups]\n"])
@pytest.mark.parametrize(
    ("entry", "key", "fix"),
    [
        ("model=hunter2", "model", 'in quotes: model = "..."'),
        ("timeout = 10m", "timeout", "no unit"),
        ("model = “hunter2”", "model", 'straight ones: model = "..."'),
        ('model = "hunter2”', "model", "straight ones"),
        ('role = "“a” hunter2', "role", "close the quotes"),
        ("role = 'hunter2", "role", "close the quotes"),
        ('role = """a\nhunter2 = b', "role", "close the quotes"),
        ("model: hunter2", "model", "write model = VALUE"),
        ("\u3000model = 'hunter2'", "model", "column 1 has a wide or invisible character"),
        ('workdir = "C:\\hunter2"', "workdir", "single quotes"),
        ("command = [\n'a',\nhunter2,\n]", "command", "in quotes"),
        ("command = ['a' 'hunter2']", "command", "commas"),
        ("model = 'a'\nmodel = 'hunter2'", "model", "set twice"),
        ("[agents.a.env]\nTOKEN = hunter2", "env.TOKEN", "in quotes"),
    ],
)
def test_what_is_not_toml(entry, key, fix, end):
    said = refusal(AGENT + entry + end)
    assert said.startswith(f"agents.a.{key}: line ") and fix in said


@pytest.mark.parametrize("line", ["hunter2", "hunter2=", "hunter2==", "hunter2 x", "!hunter2"])
def test_a_pasted_password_is_not_taken_for_a_key(line):
    assert refusal(f"{AGENT}{line}\n").startswith("line 3 is not valid TOML; ")


@pytest.mark.parametrize(
    ("text", "key", "home"),
    [
        (AGENT + "max_turns = 2", "agents.a.max_turns", "above the first table"),
        (AGENT + "[groups]\nmax_turns = 2", "groups.max_turns", "above the first table"),
        (AGENT + "[agents.a.env]\ntimeout = 2", "agents.a.env.timeout", "under [agents.NAME]"),
        (AGENT + "network = []", "agents.a.network", "under [projects.NAME]"),
        (AGENT + "[agents.a.budget]", "agents.a.budget", "in a heading of its own: [budget]"),
        ("[local]\n[agents]\nmodel = 'x'", "agents.model", "under [agents.NAME]"),
        ("password_env = 'X'\n[local]", "password_env", "under [local] or under [mailbox]"),
        ("[local]\nproof = 'x'", "local.proof", "under [[mailbox.senders]]"),
    ],
)
def test_a_key_in_the_wrong_table(text, key, home):
    assert refusal(text) == f"{key}: this key is in the wrong place; it belongs {home}"


@pytest.mark.parametrize(
    "table", ["[agents.v4.1]", '[agents."v4.1"]', "[projects.v4.1]", "[groups]\nv4.1 = ['a']"]
)
def test_a_dot_in_a_name(table):
    assert "a name cannot hold a dot" in refusal(AGENT + table)


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("[agents.a.envs]", "the nearest valid one is env"),
        ("Model = 'x'", "the nearest valid one is model"),
        ("timeout = '10m'", "in seconds"),
        ("workdir = '$HOME/src'", "with ~/ for your home"),
    ],
)
def test_other_slips(entry, said):
    assert said in refusal(AGENT + entry)


@pytest.mark.parametrize(
    "host",
    [
        *("https://me:hunter2@x.example/", "x.example/a", "x.example:443", "*", "*x.example", ""),
        "a.*.example",
        ".example",
        "a.example, b.example",
        "10.0.0.0/8",
        "bücher.example",
    ],
)
def test_a_host_that_could_never_match_is_refused(host):
    said = refusal(f"{PROJECT}network = ['a.example', '{host}']")
    assert said.startswith('projects.p.network[2]: write one host, as "api.example.com"')


def test_hosts():
    hosts = [" API.Example.com", "*.example.org", "localhost", "192.0.2.1", "2001:db8::1"]
    network = parse(f"{PROJECT}network = {hosts}", PATH).projects["p"].network
    assert network == ("api.example.com", *hosts[1:])
