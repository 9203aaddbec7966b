"""A pytest plug-in that writes one line of JSON for each phase of each test.

lab keeps the worst line of a test, so a test has passed only if its call did, and nothing else failed.
"""

import json
import os
import sys
from typing import Any

RESULTS = os.environ["RESULTS"]  # a test may clear the environment
UNEXPECTED_SUCCESS = ("Unexpected success", "Failed: Unexpected success")  # of unittest's expectedFailure

# PYTHONSAFEPATH keeps the project's files from replacing pytest's. It also hides the folder that python -m would search.
if os.path.basename(sys.argv[0]) == "__main__.py":
    sys.path.append(os.getcwd())


def write(name: str, status: str) -> None:
    with open(os.path.join(RESULTS, f"pytest-{os.getpid()}.jsonl"), "a", encoding="utf-8") as results:
        results.write(json.dumps({"name": name, "status": status}) + "\n")


def pytest_collectreport(report: Any) -> None:
    if report.failed:
        write(report.nodeid, "fault")


def pytest_runtest_logreport(report: Any) -> None:
    if report.passed and report.when != "call":
        return
    if report.outcome not in ("passed", "failed", "skipped"):
        return  # a plug-in will try the test again
    text = report.longreprtext if report.failed else ""
    if text.startswith("[XPASS(strict)]") or text in UNEXPECTED_SUCCESS:
        write(report.nodeid, "xpassed")
        return
    write(report.nodeid, report.outcome)
    if report.failed and report.when == "teardown":  # a shared fixture ends with whichever test is last
        write("a fixture", "fault")
