"""Copies programs and libraries into a folder, with all that they load but the C library.

auditwheel does this too, but renames only the files and leaves out libstdc++. That is not enough
here. A current gRPC needs a newer libstdc++ than systems have, and whatever a process has loaded
globally, as PyTorch does with the system's libstdc++, would take the place of symbols of ours with
the same names. So the carried libraries' symbols are renamed too, in every file that uses them.
auditwheel cannot name the result either, since it takes the carried libstdc++ for the system's.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

# A process must have only one C library, and one unwinder.
_OF_THE_SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s))\.so")
_SYMBOL_PREFIX = "hy_"


def bundle(files: Mapping[str, Path], folder: Path) -> list[Path]:
    """Returns the libraries that it added to `folder`/lib, by their original paths.

    `files` has the original of each path in `folder`, such as "bin/hasheryd".
    """
    own = {file.resolve() for file in files.values()}
    loaded = {name: path for file in files.values() for name, path in _loaded_by(file).items()}
    system = {name: path for name, path in loaded.items() if _OF_THE_SYSTEM.match(name)}
    carried = {
        name: path for name, path in loaded.items() if name not in system and path not in own
    }
    new_names = {name: name.replace(".so", "-hashery.so", 1) for name in carried}
    # jemalloc replaces the C library's malloc by its name, which must therefore stay.
    private = _defined_by(*carried.values()) - _defined_by(*system.values())

    copies = {**files, **{f"lib/{new_names[name]}": path for name, path in carried.items()}}
    for place, original in copies.items():
        copy = folder / place
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)
        shutil.copyfile(original, copy)
        copy.chmod(0o755)
        _run("strip", "--strip-unneeded", copy)
        if prefix := conda_prefix(original):
            _forget_prefix(copy, prefix)
        _rename_symbols(copy, private)
        _relink(copy, new_names)
    return list(carried.values())


def oldest_glibc(folder: Path) -> tuple[int, int]:
    """The oldest version of the C library on which a bundle runs."""
    needs = _run("objdump", "--private-headers", *folder.glob("bin/*"), *folder.glob("lib/*"))
    return max(
        (int(major), int(minor)) for major, minor in re.findall(r"GLIBC_(\d+)\.(\d+)", needs)
    )


def conda_prefix(library: Path) -> Path | None:
    prefix = library.parent.parent
    return prefix if (prefix / "conda-meta").is_dir() else None


def _run(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def _loaded_by(file: Path) -> dict[str, Path]:
    listing = _run("ldd", file)
    if "not found" in listing:
        raise RuntimeError(f"{file} needs a library that is missing:\n{listing}")
    found = re.findall(r"^\t(\S+) => (.+) \(0x\w+\)$", listing, re.MULTILINE)
    return {name: Path(path).resolve() for name, path in found}


def _symbols(*arguments: str | Path) -> set[str]:
    listing = _run("nm", "--dynamic", "--portability", "--without-symbol-versions", *arguments)
    # Those of kind A are the names of versions.
    return set(re.findall(r"^(\S+) [^A] ", listing, re.MULTILINE))


def _defined_by(*libraries: Path) -> set[str]:
    return _symbols("--defined-only", *libraries)


def _forget_prefix(file: Path, prefix: Path) -> None:
    """OpenSSL would read settings and load modules from there, where anyone might put some."""
    old = bytes(prefix)
    file.write_bytes(file.read_bytes().replace(old, b"/dev/null".ljust(len(old), b"/")))


def _rename_symbols(file: Path, private: set[str]) -> None:
    with tempfile.NamedTemporaryFile("w") as names:
        names.writelines(f"{name} {_SYMBOL_PREFIX}{name}\n" for name in _symbols(file) & private)
        if names.tell():
            names.flush()
            _run("patchelf", "--rename-dynamic-symbols", names.name, file)


def _relink(file: Path, new_names: Mapping[str, str]) -> None:
    needed = [
        name for name in _run("patchelf", "--print-needed", file).split() if name in new_names
    ]
    if needed:
        pairs = (word for name in needed for word in ("--replace-needed", name, new_names[name]))
        _run("patchelf", *pairs, file)
    if file.name in new_names.values():
        _run("patchelf", "--set-soname", file.name, file)
    _run("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", file)


if __name__ == "__main__":
    library, destination = map(Path, sys.argv[1:])
    bundle({f"lib/{library.name}": library}, destination)
