"""Functions whose source is copied into a notebook. See `arc._runtime.kept_code.script_helpers`."""


def _check_inputs(hashes: dict[str, str]) -> None:
    import hashlib
    from pathlib import Path

    changed = globals()["_changed"] = []
    for path, recorded in hashes.items():
        state = "missing"
        if Path(path).is_file():
            digest = hashlib.sha256()
            with Path(path).open("rb") as file:
                while chunk := file.read(1 << 20):
                    digest.update(chunk)
            state = "changed" if recorded else "unknown"
            state = "same" if digest.hexdigest() == recorded else state
        print(f"{state}: {path}")
        if state != "same":
            changed.append(path)
    print(f"{len(changed)} of {len(hashes)} inputs are not as the task had them.")


def _check_new_files(patterns: list[str], known: list[str], since: float) -> None:
    """For code that lists a folder, a later file beside its inputs is an input too."""
    from pathlib import Path

    for path in sorted({path for pattern in patterns for path in Path().glob(pattern)}):
        if path.as_posix() not in known and path.is_file() and path.stat().st_mtime > since:
            print(f"new: {path}")
            globals()["_changed"].append(str(path))


def _stop_if_changed(reason: str) -> None:
    if changed := globals()["_changed"]:
        raise RuntimeError(f"Stopped before a step, as {', '.join(changed)} changed. {reason}")


def _require(requirements: dict[str, str]) -> None:
    """Install the packages that are missing. Those that are there stay as they are."""
    import importlib.metadata
    import subprocess
    import sys

    for name, requirement in requirements.items():
        try:
            print(f"{name} {importlib.metadata.version(name)} is installed.")
        except importlib.metadata.PackageNotFoundError:
            command = [sys.executable, "-m", "pip", "install", "--only-binary=:all:", requirement]
            subprocess.run(command, check=True)
            importlib.invalidate_caches()


def _new_thread(*kept: str) -> None:
    """Forget the last thread's variables. The `kept` files are put back when this one ends."""
    import atexit
    import contextlib
    import shutil
    import tempfile
    from pathlib import Path

    def put_back(copy: Path, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(copy, path)
        shutil.rmtree(copy.parent)

    names = globals()
    if "_ending" not in names:
        names["_ending"] = contextlib.ExitStack()
        names["_shared"] = {*names, "_shared"}
        atexit.register(names["_ending"].close)
    names["_ending"].close()
    for name in names.keys() - names["_shared"]:
        del names[name]
    for path in (Path(each).absolute() for each in kept):
        if path.is_file():
            copy = Path(tempfile.mkdtemp(prefix="notebook-"), path.name)
            shutil.copy2(path, copy)
            names["_ending"].callback(put_back, copy, path)
