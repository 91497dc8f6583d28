"""The `command` back end: the user's own program, which reads a prompt and prints the answer.

It has no access level and no session, so each turn is told the whole thread.
"""

import codecs

from mailgate.agents.base import Capabilities, Failure, Outcome, Progress, TurnSpec
from mailgate.agents.process import Child, spawn, turn_environment
from mailgate.config.settings import Agent

capabilities = Capabilities(remembers=False, confines=False, budgeted=False, reports_cost=False)
MAX_OUTPUT = 10 * 1024 * 1024


def objection(agent: Agent) -> str | None:
    return None


async def run(spec: TurnSpec) -> Outcome:
    command = spec.agent.command
    assert command
    prompt = f"{spec.agent.role}\n\n{spec.prompt}" if spec.agent.role else spec.prompt
    env = turn_environment(spec)
    async with spawn(command, cwd=spec.workdir, env=env, process_tag=spec.process_tag) as child:
        spec.progress.worked = True
        child.stdin.write(prompt.encode())
        child.stdin.close()
        text = await _output(child, command[0], spec.progress)
        status = await child.status()
    if status:
        raise Failure(
            f"{command[0]} ended with status {status}.",
            "Run it in a terminal with a prompt on its standard input to see what it lacks.",
            child.stderr,
        )
    return Outcome(text)


async def _output(child: Child, program: str, progress: Progress) -> str:
    """Read all that the program prints, and keep `progress.said` up to date with it."""
    decoder, size = codecs.getincrementaldecoder("utf-8")(errors="replace"), 0
    while chunk := await child.stdout.read(1 << 20):
        size += len(chunk)
        if size > MAX_OUTPUT:
            cause = f"{program} printed over {MAX_OUTPUT >> 20} MiB and was ended."
            raise Failure(cause, "Have it print less, or write to a file.", retry=False)
        progress.said += decoder.decode(chunk)
    progress.said += decoder.decode(b"", final=True)
    return progress.said
