"""Evaluates the grader's requests beside the agent's Python code. Nothing here is trusted."""

import ast
import json
import os
import sys


def evaluate(code: str, scope: dict[str, object]) -> object:
    """Run code, and return the value of its last line if that is an expression."""
    module = ast.parse(code)
    last = module.body[-1] if module.body else None
    if isinstance(last, ast.Expr):
        module.body.pop()
    exec(compile(module, "<grader>", "exec"), scope)  # noqa: S102
    if isinstance(last, ast.Expr):
        return eval(compile(ast.Expression(last.value), "<grader>", "eval"), scope)
    return None


def serve() -> None:
    """Answer each line of standard input on the descriptor that the argument names."""
    descriptor = int(sys.argv.pop())
    os.set_inheritable(descriptor, False)
    scope: dict[str, object] = {}
    sys.path.append(os.getcwd())  # last, so that nothing there shadows the standard library
    with open(os.dup(0), encoding="utf-8") as requests, open(descriptor, "w", encoding="utf-8") as replies:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for line in requests:
            request = json.loads(line)
            scope.update(request["names"])
            try:
                reply = json.dumps({"value": evaluate(request["code"], scope)}, default=str)
            except (Exception, SystemExit) as error:  # noqa: BLE001
                reply = json.dumps({"raised": type(error).__name__, "message": str(error)})
            print(reply, file=replies, flush=True)


serve()
