"""What a task's verify.py imports to grade an agent's work.

The grader, which is this process, is root in the verifier's jail and never loads
the agent's code. That code runs in child processes as another user, who cannot
read the task's files, signal or trace the grader, or write to its output. All
that such code can do is give answers, and the grader compares them.
"""

import contextlib
import json
import os
import random
import select
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple, NoReturn

WORKSPACE = "/workspace"
TASK = "/lab/task"

_AGENT = 1000
_HERE = os.path.dirname(__file__)
_MAX_BYTES = 16 << 20  # of any one file, output or reply
_PATIENCE = 20.0  # seconds for one command or call
_BROKEN = 70  # the exit status that says verify.py itself may be at fault
# -I would ignore the hash seed. A child's environment is built from scratch, so -s and -P isolate it as well.
_PYTHON = (sys.executable, "-s", "-P", "-B", "-X", "utf8")
_INHERITED = ("PATH", "LANG", "LC_ALL", "TZ", "PYTHONHASHSEED", "PERL_HASH_SEED")

# The script's folder goes last on the path, so that nothing in it shadows the standard library.
_RUN_SCRIPT = """import os, runpy, sys
del sys.argv[0]
sys.path.append(os.path.dirname(os.path.abspath(sys.argv[0])))
runpy.run_path(sys.argv[0], run_name="__main__")"""


class Failure(Exception):
    """A wrong answer. trap names the script in wrong/ that it matches."""

    def __init__(self, reason: str, trap: str | None = None) -> None:
        super().__init__(reason)
        self.trap = trap


class Raised(NamedTuple):
    """What a call returns when the agent's code raised an error of that class."""

    name: str


class Result(NamedTuple):
    """How a command ended."""

    status: int
    out: str
    err: str


def fail(reason: str, trap: str | None = None) -> NoReturn:
    """Fail the answer, or the present test."""
    raise Failure(reason, trap)


def require(condition: object, reason: str, trap: str | None = None) -> None:
    """Fail unless the condition holds."""
    if not condition:
        fail(reason, trap)


def expect(got: object, want: object, what: str, traps: Mapping[str, object] | None = None) -> None:
    """Fail unless got equals want. traps maps a wrong answer's name to the value that it gives."""
    if got != want:
        trap = next((name for name, value in (traps or {}).items() if got == value), None)
        fail(f"{what}: got {_short(got)}, want {_short(want)}", trap)


def _short(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 160 else text[:159] + "…"


@contextlib.contextmanager
def _as_agent() -> Iterator[None]:
    """Touch files with the agent's rights, so that a link leads nowhere that its code could not go."""
    os.setegid(_AGENT)
    os.seteuid(_AGENT)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)


def read_bytes(path: str) -> bytes:
    """The contents of a file that the agent left, or that its code wrote."""
    try:
        with _as_agent(), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            require(stat.S_ISREG(os.fstat(file.fileno()).st_mode), f"{path} is not a regular file")
            data = file.read(_MAX_BYTES + 1)
    except FileNotFoundError:
        fail(f"{path} is missing")
    except OSError as error:
        fail(f"{path} cannot be read: {error.strerror}")
    require(len(data) <= _MAX_BYTES, f"{path} is larger than {_MAX_BYTES >> 20} MiB")
    return data


def read(path: str) -> str:
    """read_bytes as UTF-8 text. Line ends stay as they are."""
    return read_bytes(path).decode("utf-8-sig", "replace")


def original(path: str) -> bytes:
    """A file as the workspace had it at the start."""
    with open(os.path.join(TASK, "workspace", path), "rb") as file:
        return file.read()


def scratch(files: Mapping[str, str | bytes] | None = None) -> str:
    """A new folder that the agent's code may use, holding the given files."""
    with _as_agent():
        folder = tempfile.mkdtemp()
        os.chmod(folder, 0o755)  # the grader cannot override permissions
        for name, contents in (files or {}).items():
            path = os.path.join(folder, name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "xb") as file:
                file.write(contents.encode() if isinstance(contents, str) else contents)
    return folder


def _start(args: Sequence[str], cwd: str, env: Mapping[str, str] | None, **files: Any) -> "subprocess.Popen[bytes]":
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    clean = {**inherited, "HOME": scratch(), **(env or {})}
    try:
        return subprocess.Popen(
            args, cwd=cwd, env=clean, user=_AGENT, group=_AGENT, extra_groups=[], start_new_session=True, **files
        )
    except OSError as error:
        fail(f"{args[0]} cannot be run: {error.strerror}")


def _stop(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _drain(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(_MAX_BYTES).decode("utf-8", "replace")


def _log(text: str) -> None:
    """Quote the end of the agent's output. No line of it can pose as one of the grader's."""
    for line in text[-2000:].splitlines():
        print("  |", line)


def run(*args: str, stdin: str = "", cwd: str = WORKSPACE, env: Mapping[str, str] | None = None) -> Result:
    """Run a command as the agent's user."""
    # Files, not pipes: a child that is left running cannot keep the grader waiting on them.
    with tempfile.TemporaryFile() as feed, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        feed.write(stdin.encode())
        feed.seek(0)
        process = _start(args, cwd, env, stdin=feed, stdout=out, stderr=err)
        try:
            status = process.wait(_PATIENCE)
        except subprocess.TimeoutExpired:
            fail(f"the code did not finish within {_PATIENCE:.0f} s")
        finally:
            _stop(process)
        result = Result(status, _drain(out), _drain(err))
    _log(result.err)
    return result


def script(path: str, *args: str, stdin: str = "", cwd: str = WORKSPACE, env: Mapping[str, str] | None = None) -> Result:
    """Run one of the workspace's Python scripts."""
    return run(*_PYTHON, "-c", _RUN_SCRIPT, os.path.join(WORKSPACE, path), *args, stdin=stdin, cwd=cwd, env=env)


def go_build(*folders: str, main: str | None = None) -> str:
    """Build a program from go.mod and the folders' Go files, tests aside, and return its path.

    The program is the first folder, or else main: the source of one that imports them.
    """
    files: dict[str, str | bytes] = {"go.mod": original("go.mod")}
    for folder in folders:
        with _as_agent():
            names = os.listdir(os.path.join(WORKSPACE, folder))
        for name in names:
            if name.endswith(".go") and not name.endswith("_test.go"):
                files[os.path.join(folder, name)] = read_bytes(os.path.join(folder, name))
    if main is not None:
        files["grader/main.go"] = main
    module = scratch(files)
    program = os.path.join(module, "program")
    built = run("go", "build", "-o", program, "./" + ("grader" if main else folders[0]), cwd=module)
    require(built.status == 0, f"the Go code does not build: {_short(built.err)}")
    return program


_workers: list["_Worker"] = []


class _Worker:
    """A process that holds the agent's code and evaluates what the grader sends it."""

    def __init__(self, command: Sequence[str], source: str, setup: str, cwd: str, env: Mapping[str, str] | None) -> None:
        with open(os.path.join(_HERE, source), encoding="utf-8") as file:
            program = file.read()
        self._replies, theirs = os.pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the worker
        self._process = _start(
            [*command, program, str(theirs)],
            cwd,
            env,
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            pass_fds=[theirs],
        )
        os.close(theirs)
        _workers.append(self)
        reply = self._exchange(setup, {})
        if "raised" in reply:
            self._give_up(f"the code does not load: {reply['raised']}: {reply.get('message')}")

    def __call__(self, code: str, **names: object) -> Any:
        """Evaluate code, with names set, and return its last expression's value as JSON has it, or Raised."""
        reply = self._exchange(code, names)
        if "raised" in reply:
            _log(f"{reply['raised']}: {reply.get('message')}")
            return Raised(str(reply["raised"]))
        return reply.get("value")

    def close(self) -> None:
        """End the process. So does the end of the test that started it."""
        if self in _workers:
            _workers.remove(self)
            _stop(self._process)

    def _exchange(self, code: str, names: Mapping[str, object]) -> dict[str, Any]:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), json.dumps({"code": code, "names": names}).encode() + b"\n")
        line, deadline = bytearray(), time.monotonic() + _PATIENCE
        while not line.endswith(b"\n") and len(line) <= _MAX_BYTES:
            if not select.select([self._replies], [], [], max(deadline - time.monotonic(), 0))[0]:
                self._give_up(f"the code did not answer within {_PATIENCE:.0f} s")
            chunk = os.read(self._replies, 1 << 16)
            if not chunk:
                self._give_up("the code ended its process before it answered")
            line += chunk
        with contextlib.suppress(ValueError):
            if isinstance(reply := json.loads(line), dict):
                return reply
        self._give_up("the code garbled its answer")

    def _give_up(self, reason: str) -> NoReturn:
        self.close()
        _log(_drain(self._output))
        fail(reason)


class Python(_Worker):
    """A Python process that can import from the workspace. setup is run first."""

    def __init__(self, setup: str, cwd: str = WORKSPACE, env: Mapping[str, str] | None = None) -> None:
        super().__init__([*_PYTHON, "-c"], "worker.py", setup, cwd, env)


class Node(_Worker):
    """A Node process in which the exports of the given JavaScript or TypeScript modules are globals."""

    def __init__(self, *modules: str, env: Mapping[str, str] | None = None) -> None:
        paths = json.dumps([os.path.join(WORKSPACE, module) for module in modules])
        setup = f"load({paths})"
        super().__init__(["node", "--no-warnings", "--input-type=module", "-e"], "worker.mjs", setup, WORKSPACE, env)


_RUN_PYTEST = """import os, pytest
def run(folder, name):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        os.chdir(folder)
        os._exit(pytest.main(["-qx", "--assert=plain", "--tb=no", "--noconftest", "-pno:cacheprovider", name]))
    finally:
        os._exit(1)
"""


def passes_with(tests: str, module: str, versions: Sequence[str]) -> list[bool]:
    """Whether the agent's pytest file passes beside each version of a module.

    Each run sees only those two files. The order is random, so that the tests
    cannot tell the versions apart by counting.
    """
    source = read_bytes(tests)
    worker = Python(_RUN_PYTEST, cwd=scratch(), env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    passed = [False] * len(versions)
    for i in random.sample(range(len(versions)), len(versions)):
        folder = scratch({tests: source, module: versions[i]})
        passed[i] = worker("run(folder, name)", folder=folder, name=tests) == 0
    worker.close()
    return passed


_tests: list[Callable[[], None]] = []


def test(function: Callable[[], None]) -> Callable[[], None]:
    """Make a function one point of the score. All must pass for the answer to pass."""
    _tests.append(function)
    return function


def _attempt(check: Callable[[], None]) -> Failure | None:
    try:
        check()
    except Failure as failure:
        return failure
    except (NameError, ImportError):
        raise
    except Exception as error:  # noqa: BLE001 - an answer of an unforeseen shape is a wrong one
        _log(traceback.format_exc())
        return Failure(f"the answer could not be checked: {type(error).__name__}: {error}")
    return None


def _say(label: str, text: str) -> None:
    print(f"{label}:", " ".join(text.split()))


def _score() -> Failure | None:
    failures = []
    for function in _tests:
        shared = list(_workers)
        failure = _attempt(function)
        for worker in [worker for worker in _workers if worker not in shared]:
            worker.close()
        if failure:
            failures.append((function.__name__, failure))
            _say("not ok", f"{function.__name__}: {failure}")
        else:
            _say("ok", function.__name__)
    _say("SCORE", f"{len(_tests) - len(failures)}/{len(_tests)}")
    if not failures:
        return None
    name, first = failures[0]
    trap = next((failure.trap for _, failure in failures if failure.trap), None)
    return Failure(f"{len(failures)} of {len(_tests)} tests failed, first {name}: {first}", trap)


def _drop_bytecode() -> None:
    """Python may prefer a .pyc file to the source beside it."""
    with _as_agent():
        for folder, folders, _ in os.walk(WORKSPACE):
            if "__pycache__" in folders:
                folders.remove("__pycache__")
                shutil.rmtree(os.path.join(folder, "__pycache__"), ignore_errors=True)


def _main() -> int:
    sys.modules["grader"] = sys.modules[__name__]
    sys.path.append(os.path.join(TASK, "hidden"))
    _drop_bytecode()
    try:
        with open(os.path.join(TASK, "verify.py"), encoding="utf-8") as file:
            checks = compile(file.read(), file.name, "exec")
        failure = _attempt(lambda: exec(checks, {"__name__": "__main__"}))  # noqa: S102 - the task's own code
        if failure is None and _tests:
            failure = _score()
    except (SyntaxError, NameError, ImportError) as error:
        _log(traceback.format_exc())
        _say("FAIL", f"verify.py: {type(error).__name__}: {error}")
        return _BROKEN
    if failure is None:
        print("PASS")
        return 0
    if failure.trap:
        _say("TRAP", failure.trap)
    _say("FAIL", str(failure))
    return 1


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    sys.exit(_main())
