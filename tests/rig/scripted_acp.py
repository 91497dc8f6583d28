"""An ACP agent with the habits that the real one in our tests lacks. Run it as a program.

As Cursor is documented to, it wants `cursor_login` and asks questions by a method of its own. It
can only load a session, and replays the history after its response. The first word of a prompt's
last line picks a fault: `flood`, `die` or `max_tokens`.
"""

import json
import sys


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def say(text):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    send(method="session/update", params={"sessionId": "one", "update": update})


def main():
    print("A banner that is not JSON")
    logged_in = False
    for line in sys.stdin:
        call = json.loads(line)
        number, params = call.get("id"), call.get("params")
        match call.get("method"):
            case "initialize":
                agent = {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}
                send(id=number, result=agent | {"authMethods": [{"id": "cursor_login"}]})
            case "authenticate" if "--logged-out" in sys.argv:
                pass
            case "authenticate":
                logged_in = params["methodId"] == "cursor_login"
                send(id=number, result={})
            case _ if not logged_in:
                send(id=number, error={"code": -32000, "message": "Authentication required"})
            case "session/new":
                send(id=number, result={"sessionId": "one"})
            case "session/load":
                say("An old answer.")
                send(id=number, result=None)
                say("Another old answer.")
            case "session/prompt":
                word = params["prompt"][0]["text"].splitlines()[-1].split()[0]
                if word == "die":
                    sys.exit("out of order")
                while word == "flood":
                    say("x" * 1_000_000)
                send(id="question", method="cursor/ask_question", params={})
                say("The question was ")
                say(json.loads(next(sys.stdin))["result"]["outcome"]["outcome"])
                send(id=number, result={"stopReason": word if word == "max_tokens" else "end_turn"})
            case _:
                send(id=number, error={"code": -32601, "message": "Method not found"})


if __name__ == "__main__":
    main()
