"""The suites of the report: each is a command that prints figures as JSON."""

import importlib.util
import sys
from dataclasses import dataclass
from pathlib import Path

from programs import BENCH_DIR, bin_dir, find_program

# In the order in which they run, so that a run that is cut short has the headline figures.
GROUPS = {
    "engine": (
        "ceilings",
        "tables",
        "cuco",
        "embeddings",
        "voxelize",
        "torch",
        "grids",
        "small_gicp",
        "occupancy",
    ),
    "requests": ("server", "sweep", "merging", "python", "frames"),
    "training": ("steps", "sharing", "changes"),
    "large": ("host", "host_scale"),
    "durability": ("storage", "followers"),
    "indexes": ("churn", "growth", "eviction", "scale", "cpu"),
    "scaling": ("points", "clients", "shards", "keys", "sessions", "verbs"),
}
NAMES = [name for names in GROUPS.values() for name in names]
PEERS = ("cuco", "torch", "small_gicp")


class LeftOutError(Exception):
    """This machine lacks what the suite needs."""


@dataclass(frozen=True)
class Plan:
    device: str
    scans: list[Path]
    # Tiny sizes, whose figures mean nothing.
    is_trial: bool

    def command(self, suite: str, scratch: Path) -> list[str]:
        if suite in PEERS:
            return self._peer(suite)
        if suite == "python":
            sizes = (
                ["--rows", "65536", "--seconds", "0.05"] if self.is_trial else ["--seconds", "0.5"]
            )
            trainer = ["--trainer"] if self._has_trainer() else []
            return [*_script("python_client.py"), "--device", self.device, *sizes, *trainer]
        if suite == "steps":
            return self._with_torch("training_steps.py", "--trial")
        if suite == "host_scale":
            return self._with_torch("host_scale.py", "--gib=0.05")
        if suite == "changes":
            sizes = ["--rows", "20000"] if self.is_trial else []
            return [*_script("changes.py"), "--device", self.device, *sizes]
        places = ["--device", self.device, "--scratch", str(scratch)]
        if suite == "sharing":
            scans = ["--scans", str(self.scans[0])] if self.scans else []
            return [*self._with_torch("sharing.py", "--size=trial"), *scans]
        if suite == "frames":
            return [*_script("frames.py"), *places, *(["--rows", "65536"] if self.is_trial else [])]
        if suite == "followers":
            sizes = ["--rows", "65536", "--seconds", "0.1"] if self.is_trial else []
            return [*_script("followers.py"), *places, *sizes]
        if suite in ("keys", "sessions", "verbs"):
            sizes = ["--size", "5" if suite == "sessions" else "20000"] if self.is_trial else []
            return [*_script("scaling.py"), suite, *places, *sizes]
        return [str(bin_dir() / "hashery-bench"), "--only", suite, *places, *self._flags(suite)]

    def _flags(self, suite: str) -> list[str]:
        # The sweep divides its time by four.
        seconds = "0.8" if suite == "sweep" else "0.5"
        flags = ["--seconds", "0.03" if self.is_trial else seconds]
        if self.is_trial:
            flags += ["--keys", "65536", "--served-keys", "65536", "--repeats", "1"]
        if self.scans and suite in ("voxelize", "grids", "occupancy", "server", "points"):
            flags += ["--scans", *map(str, self.scans)]
        if suite == "server" and self._has_trainer():
            flags += ["--beside", *_script("busy_trainer.py")]
        return flags

    def _with_torch(self, script: str, trial_flag: str) -> list[str]:
        if importlib.util.find_spec("torch") is None:
            raise LeftOutError("it needs PyTorch")
        if not (self.is_trial or self._has_gpu()):
            raise LeftOutError("it needs a GPU")
        sizes = [trial_flag] if self.is_trial else []
        return [*_script(script), "--device", self.device, *sizes]

    def _peer(self, suite: str) -> list[str]:
        if suite == "small_gicp":
            if not self.scans or importlib.util.find_spec("small_gicp") is None:
                raise LeftOutError("it needs --scans, and the Python package small-gicp")
            return [*_script("peers/cpu_register.py"), *map(str, self.scans)]
        if not self._has_gpu():
            raise LeftOutError("it needs a GPU")
        if self.device not in ("auto", "cuda:0"):
            raise LeftOutError("it runs on cuda:0 only; choose the GPU with CUDA_VISIBLE_DEVICES")
        if suite == "cuco":
            if program := find_program("cuco-bench"):
                return [program]
            raise LeftOutError("found no cuco-bench, which scripts/build_peers.sh builds")
        if not self.scans:
            raise LeftOutError("it needs --scans")
        return [*_script("peers/torch_voxelize.py"), *map(str, self.scans)]

    def _has_gpu(self) -> bool:
        if self.device == "auto":
            return Path("/dev/nvidiactl").exists()
        return self.device != "cpu"

    def _has_trainer(self) -> bool:
        return self._has_gpu() and importlib.util.find_spec("torch") is not None


def portable(word: str) -> str:
    """A word of a command, without the folders of this machine."""
    path = Path(word)
    if word == sys.executable:
        return "python"
    if not path.is_absolute():
        return word
    if path.suffix == ".py":
        return str(path.relative_to(BENCH_DIR.parent))
    return "SCRATCH" if path.is_dir() else path.name


def _script(name: str) -> list[str]:
    return [sys.executable, str(BENCH_DIR / name)]
