"""A hasheryd that a benchmark may kill and start again, and whose use of the machine it reads."""

import http.client
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import hashery

SECONDS_BETWEEN_LOOKS = 0.01


@dataclass
class Memory:
    resident: int = 0
    on_device: int = 0


class WatchedServer:
    """It and its data go at the end of a `with` block. `client` is new after each start."""

    def __init__(self, program: Path, device: str, scratch: Path, *flags: str) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="hashery-bench-", dir=scratch))
        self._data, self._log = self._folder / "data", self._folder / "log"
        self._command = [str(program), "--device", device, "--data-dir", str(self._data)]
        self._command += ["--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0", *flags]

    def __enter__(self) -> "WatchedServer":
        try:
            self.start()
        except BaseException:
            shutil.rmtree(self._folder)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.stop(signal.SIGKILL)
        finally:
            shutil.rmtree(self._folder)

    def start(self) -> None:
        """Returns when every session is recovered."""
        # The user's own settings describe some other server.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HASHERY_")}
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                self._command, stdout=subprocess.PIPE, stderr=log, text=True, env=environment
            )
        assert self._process.stdout is not None
        address, self._metrics = (self._process.stdout.readline().split(" ")[-1] for _ in range(2))
        if not self._metrics:
            raise self._ended()
        self.address = address.strip()
        self.client = hashery.connect(
            self.address, token="", tls=False, transport="same_host", retry_time=0
        )

    def send_signal(self, number: signal.Signals) -> None:
        self._process.send_signal(number)

    def stop(self, how: signal.Signals) -> None:
        self.client.close()
        if self._process.returncode is None:
            self._process.send_signal(how)
            self._process.communicate()
            if self._process.returncode not in (0, -how):
                raise self._ended()

    def _ended(self) -> RuntimeError:
        status, log = self._process.wait(), self._log.read_text(errors="replace")
        return RuntimeError(f"hasheryd ended with status {status}: {log[-1000:].strip()}")

    def scrape(self) -> bytes:
        with closing(http.client.HTTPConnection(self._metrics.strip())) as connection:
            connection.request("GET", "/metrics")
            response = connection.getresponse()
            if response.status != http.HTTPStatus.OK:
                raise RuntimeError(f"/metrics answered {response.status}")
            return response.read()

    def memory(self) -> Memory:
        pages = int(Path(f"/proc/{self._process.pid}/statm").read_text().split()[1])
        return Memory(pages * os.sysconf("SC_PAGESIZE"), self.client.info().memory_bytes)

    @contextmanager
    def peak_memory(self) -> Iterator[Memory]:
        """The most that is seen while the block runs. A very short peak can go unseen."""
        peak, is_over = Memory(), threading.Event()

        def watch() -> None:
            while True:
                was_over = is_over.wait(SECONDS_BETWEEN_LOOKS)
                now = self.memory()
                peak.resident = max(peak.resident, now.resident)
                peak.on_device = max(peak.on_device, now.on_device)
                if was_over:
                    return

        with ThreadPoolExecutor(1) as pool:
            watcher = pool.submit(watch)
            try:
                yield peak
            finally:
                is_over.set()
            watcher.result()

    def processor_seconds(self) -> float:
        fields = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def disk_bytes(self) -> int:
        """With the space that is set aside."""
        return sum(512 * path.stat().st_blocks for path in self._data.rglob("*"))

    def evict_files_from_cache(self) -> None:
        for path in filter(Path.is_file, self._data.rglob("*")):
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
