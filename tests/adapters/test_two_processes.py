import re

import pytest

from tests.adapters.support import torchrun
from tests.support import need


@pytest.mark.slow
def test_the_adapters_tests_pass_on_two_processes_under_torchrun():
    # One launch for all, because importing the trainers takes longer than testing them.
    need("torch")
    options = [
        "-x",
        "-q",
        "--tb=short",
        "--show-capture=no",
        "-p",
        "no:cacheprovider",
        "-k",
        "not starts_two_processes",
    ]
    done = torchrun("-m", "pytest", "tests/adapters/ranks", *options)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
    assert len(re.findall(r"\d+ passed", done.stdout)) == 2
