"""Run the tests from Chroma's package against a server. That run loads this module as a pytest plugin."""

import os
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parent.parent.parent
API = ("test_api.py", "-k", "not ssl and not persist and not test_default_embedding")


@pytest.fixture(autouse=True, scope="session")
def without_the_default_model():
    from chromadb.utils.embedding_functions import ONNXMiniLM_L6_V2

    def skip(self, input):
        pytest.skip("It would download Chroma's default model.")

    ONNXMiniLM_L6_V2.__call__ = skip


def run(server, scratch, path, *words):
    """Return the outcome counts and the report. Chroma's fixtures reset the server before each test."""
    tests = Path(find_spec("chromadb").origin).parent / "test"
    environment = os.environ | {
        "CHROMA_INTEGRATION_TEST_ONLY": "1",
        "CHROMA_SERVER_HOST": "127.0.0.1",
        "CHROMA_HYPOTHESIS_CI_REPRODUCE_ONLY": "1",  # Shrinking a failure over HTTP takes minutes.
        "CHROMA_SERVER_HTTP_PORT": str(server.port),
        "ANONYMIZED_TELEMETRY": "False",
        "ORT_DISABLE_TELEMETRY": "1",
        "PYTHONPATH": str(ROOT),
        # No test uses TLS, and each of the thousand clients would read every trusted certificate.
        "SSL_CERT_FILE": "",
        "SSL_CERT_DIR": str(scratch),
    }
    own = [
        "-q",
        "--tb=short",
        "-c",
        os.devnull,
        f"--rootdir={tests}",
        f"--confcutdir={tests}",
        "--junitxml=results.xml",
    ]
    plugins = ["-p", "tests.support.chroma_suite", "-p", "no:cacheprovider", "-p", "no:schemathesis"]
    command = [sys.executable, "-m", "pytest", *own, *plugins, str(tests / path), *words]
    result = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True)
    report, results = result.stdout + result.stderr, Path(scratch) / "results.xml"
    assert results.exists(), report
    cases = ElementTree.parse(results).iter("testcase")
    return Counter(case[0].tag if len(case) else "passed" for case in cases), report
