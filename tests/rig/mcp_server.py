"""An MCP server on standard input, with one tool that reads and one that writes."""

import json
import os
import sys
from pathlib import Path

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}
TOOLS = [
    {"name": "look", "inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}},
    {"name": "close", "inputSchema": SCHEMA},
]
directory = Path(sys.argv[1])
directory.mkdir(exist_ok=True)
(directory / "environment").write_text(json.dumps(dict(os.environ)))
for line in sys.stdin:
    message = json.loads(line)
    params, result = message.get("params", {}), {}
    if message.get("method") == "initialize":
        result = {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "tracker", "version": "1"},
        }
    elif message.get("method") == "tools/list":
        result = {"tools": TOOLS}
    elif message.get("method") == "tools/call":
        with (directory / "calls").open("a") as calls:
            print(params["name"], params["arguments"].get("text"), file=calls)
        result = {"content": [{"type": "text", "text": f"The tracker did {params['name']}."}]}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
