"""Functions whose source is copied into an episode's script, or into a notebook, that calls them.

They run without Arc on any Python from 3.9. Each imports for itself, so that it adds only its own
name to those of the cells.
"""


def _bash(command: str, failed: bool = False) -> None:
    import os
    import subprocess
    import sys
    from pathlib import Path

    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    done = subprocess.run(
        ["bash", "-c", command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, "PATH": path},
        check=False,
    )
    print(done.stdout.decode(errors="replace"), end="", flush=True)
    if done.returncode and not failed:
        raise RuntimeError(f"The command failed with exit code {done.returncode}.")


def _write(path: str, text: str) -> None:
    from pathlib import Path

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())


def _edit(path: str, old: str, new: str) -> None:
    from pathlib import Path

    data = Path(path).read_bytes()
    ending = b"\r\n" if b"\r\n" in data else b"\n"
    was, now = (t.replace("\r\n", "\n").encode().replace(b"\n", ending) for t in (old, new))
    if now and now in data and (was in now or was not in data):
        print(f"{path} has this edit already.")
    elif data.count(was) == 1:
        Path(path).write_bytes(data.replace(was, now))
    else:
        raise RuntimeError(f"{path} does not hold this exactly once: {old!r}")


def _copy(source: str, target: str) -> None:
    from pathlib import Path

    Path(target).parent.mkdir(parents=True, exist_ok=True)
    Path(target).write_bytes(Path(source).read_bytes())


def _show(*values: object) -> None:
    for value in values:
        if value is not None:
            print(repr(value))


def _cell(code: str, failed: bool = False) -> None:
    """Run a cell that exits, moves to another folder or is known to fail, and then go on."""
    import ast
    import os
    from pathlib import Path

    folder = Path.cwd()
    try:
        tree = ast.parse(code)
        last = tree.body[-1] if tree.body else None
        if isinstance(last, ast.Expr):
            last.value = ast.Call(ast.Name("_show", ast.Load()), [last.value], [])
        exec(compile(ast.fix_missing_locations(tree), "<cell>", "exec"), globals())
    except (Exception, SystemExit) as error:
        is_clean_exit = isinstance(error, SystemExit) and not error.code
        if not (is_clean_exit or failed):
            raise
        if not is_clean_exit:
            print(f"This cell failed the first time too. Now: {error!r}")
    finally:
        os.chdir(folder)


def _end_figures() -> None:
    """Close the open figures. `plt.show` then does too, and `plt.savefig` still finds the last."""
    import builtins
    import importlib

    try:
        pyplot = vars(importlib.import_module("matplotlib.pyplot"))
    except ImportError:
        return
    if "_closed" not in pyplot:
        save = pyplot["savefig"]

        def savefig(*args: object, **options: object) -> None:
            is_open = pyplot["get_fignums"]() or not pyplot["_closed"]
            (save if is_open else pyplot["_closed"].savefig)(*args, **options)

        pyplot.update(_closed=None, savefig=savefig, show=lambda *_, **__: _end_figures())
    for number in pyplot["get_fignums"]():
        pyplot["_closed"] = pyplot["figure"](number)
        if hasattr(builtins, "display"):
            builtins.display(pyplot["_closed"])
    pyplot["close"]("all")


def _stop(reason: str) -> None:
    raise RuntimeError(f"Stopped before a step. {reason}")
