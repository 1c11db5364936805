"""What a path says about a file of code. Each path starts with a slash, below the project's folder."""

import re

# In com/example and org/example, the word is only a package's name.
_AUXILIARY = re.compile(
    r"(?<!/com)(?<!/org)/(?i:examples?)/|[a-z ](?:Tests|Example)/"
    r"|/(?i:tests?|__tests__|spec|testdata|benchmarks?|benches|fuzz|mocks|__mocks__)/"
    r"|/src/(?:[a-z]+Test|testFixtures|jmh)/"
    r"|(?:/test_[^/]*|/conftest|/tests|[._](?:test|spec)|[a-z](?:Tests?|TestCase))\.\w+$"
    r"|[a-z](?:Spec|Suite)\.(?:scala|swift|kt)$"
)
_VENDORED = re.compile(r"/(?:_?vendor|vendored|(?:third|3rd)[_-]?party|Pods)/")


def is_auxiliary(path: str) -> bool:
    """Whether the file is a test, a mock, an example or a benchmark."""
    return bool(_AUXILIARY.search(path))


def is_vendored(path: str) -> bool:
    """Whether the file is a copy of another project's code."""
    return bool(_VENDORED.search(path))
