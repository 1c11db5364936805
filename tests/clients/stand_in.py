"""A scripted stand-in for the model APIs of Anthropic, OpenAI and Google. It logs each request.

Run as `stand_in.py FOLDER`. The folder's `scripts.json` maps a cue to a list of steps. A conversation follows
the script whose cue it holds last, and takes one step for each tool result since that cue. A step is the text
of an answer, or a tool call as [name, arguments]. Requests are appended to `requests.jsonl`.
"""

import json
import sys
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 8642  # Always free: each test has a network namespace of its own.
LONG_ANSWER = "The cache is stale because its key leaves out the locale."
"""With this answer the stand-in reports a full context window, so the agent compacts the conversation."""
RESULTS = ('"type": "tool_result"', '_call_output"', '"functionResponse"', '"role": "tool"')


def has_tools(request):
    """A request for a title has none."""
    return bool(request.get("tools")) or '"additional_tools"' in json.dumps(request.get("input"))


def choose_step(request, scripts):
    messages = request.get("messages") or request.get("input") or request.get("contents") or []
    results = 0
    for message in reversed(messages if has_tools(request) else []):
        text = json.dumps(message)
        if any(mark in text for mark in RESULTS):
            results += 1
        elif message.get("role") == "user" or message.get("type") == "agent_message":
            for cue, steps in scripts.items():
                if cue in text:
                    return steps[min(results, len(steps) - 1)]
    return "A short summary."


def count_tokens(step):
    return 990_000 if step == LONG_ANSWER else 10


def make_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:20]}"


def answer_messages(step):
    if isinstance(step, str):
        block, delta, reason = {"type": "text", "text": ""}, {"type": "text_delta", "text": step}, "end_turn"
    else:
        block = {"type": "tool_use", "id": make_id("toolu"), "name": step[0], "input": {}}
        delta, reason = {"type": "input_json_delta", "partial_json": json.dumps(step[1])}, "tool_use"
    usage = {"input_tokens": count_tokens(step), "output_tokens": 10}
    message = {"id": make_id("msg"), "type": "message", "role": "assistant", "model": "m", "content": []}
    return [
        {"type": "message_start", "message": message | {"usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]


def answer_responses(step):
    if isinstance(step, str):
        content = [{"type": "output_text", "text": step}]
        item = {"type": "message", "role": "assistant", "id": make_id("msg"), "content": content}
    elif step[0] == "exec":
        item = {"type": "custom_tool_call", "call_id": make_id("call"), "name": "exec", "input": step[1]}
    else:
        namespace, name = step[0].split(".")
        item = {"type": "function_call", "call_id": make_id("call"), "namespace": namespace, "name": name}
        item["arguments"] = json.dumps(step[1])
    usage = {"input_tokens": count_tokens(step), "output_tokens": 0, "total_tokens": count_tokens(step)}
    response = {"id": make_id("resp")}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response | {"usage": usage}},
    ]


def answer_gemini(step):
    part = {"text": step} if isinstance(step, str) else {"functionCall": {"name": step[0], "args": step[1]}}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


def answer_chat(step):
    if isinstance(step, str):
        delta, reason = {"content": step}, "stop"
    else:
        function = {"name": step[0], "arguments": json.dumps(step[1])}
        delta = {
            "tool_calls": [{"index": 0, "id": make_id("call"), "type": "function", "function": function}]
        }
        reason = "tool_calls"
    choice = {"index": 0, "delta": {"role": "assistant"} | delta, "finish_reason": reason}
    usage = {"prompt_tokens": count_tokens(step), "completion_tokens": 10}
    return [{"id": make_id("chat"), "choices": [choice], "usage": usage}, "[DONE]"]


APIS = {
    "/v1/messages": answer_messages,
    "/v1/responses": answer_responses,
    ":streamGenerateContent": answer_gemini,
    "/v1/chat/completions": answer_chat,
}


def format_event(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        answer = next((answer for end, answer in APIS.items() if path.endswith(end)), None)
        if not answer:
            self.send_error(404)
            return
        folder = Path(sys.argv[1])
        with open(folder / "requests.jsonl", "ab", buffering=0) as log:
            log.write(json.dumps(request).encode() + b"\n")
        step = choose_step(request, json.loads((folder / "scripts.json").read_text()))
        body = "".join(map(format_event, answer(step))).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", PORT), Handler) as server:
        print("ready", flush=True)
        server.serve_forever()
