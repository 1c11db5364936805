import json
import subprocess
import sys

import pytest


def test_schemathesis_finds_no_server_error(served, api, tmp_path):
    pytest.importorskip("schemathesis", reason="It needs schemathesis.")
    api.post("/api/memories", json={"id": "0", "content": "The key is under the fern."})
    described = api.get("/openapi.json").json()
    for schema in described["components"]["schemas"].values():
        schema.get("properties", {}).pop("paths", None)  # A made-up path such as / would be indexed.
    (tmp_path / "openapi.json").write_text(json.dumps(described))
    options = "--checks not_a_server_error --phases examples,fuzzing --mode all --max-examples 20 --seed 1"
    command = [sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", *options.split()]
    command += [
        f"--url={served.url}",
        "--suppress-health-check=all",
        f"-HAuthorization: Bearer {served.token}",
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and " passed" in result.stdout, result.stdout + result.stderr
