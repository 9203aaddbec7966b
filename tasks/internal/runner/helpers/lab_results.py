"""A pytest plug-in that writes one line of JSON for each phase of each test.

lab keeps the worst line of a test, so a test has passed only if its call did, and nothing else failed.
"""

import json
import os
from typing import Any

RESULTS = os.environ["RESULTS"]  # a test may clear the environment


def pytest_runtest_logreport(report: Any) -> None:
    if report.passed and report.when != "call":
        return
    status = "skipped" if hasattr(report, "wasxfail") else report.outcome
    with open(os.path.join(RESULTS, f"pytest-{os.getpid()}.jsonl"), "a", encoding="utf-8") as results:
        results.write(json.dumps({"name": report.nodeid, "status": status}) + "\n")
