"""Machines on one host: each has a network namespace, and this process's routes between them."""

import contextlib
import subprocess
import sys
from pathlib import Path

# Runs a command in a network of its own, which reaches nothing else and ends with it.
ISOLATED = ["unshare", "--map-root-user", "--net"]


def why_unusable():
    """None if this user can make such a network here."""
    script = "ip link add name near type veth peer name far && ip rule add from 10.0.0.1 blackhole"
    try:
        tried = subprocess.run([*ISOLATED, "sh", "-c", script], capture_output=True, check=False)
    except FileNotFoundError as missing:
        return str(missing)
    return tried.stderr.decode().strip() if tried.returncode else None


def _ip(commands, prefix=()):
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Network(contextlib.ExitStack):
    """For a process that was started under ISOLATED. Machines are numbered from 0."""

    def __init__(self, machines):
        super().__init__()
        self._cuts = []
        self._holders = [self._add_machine(number) for number in range(machines)]
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")

    @staticmethod
    def host_of(machine):
        return f"10.77.{machine}.2"

    def prefix_for(self, machine):
        """The words that make a command run on this machine."""
        return ["nsenter", f"--net=/proc/{self._holders[machine].pid}/ns/net"]

    def cut(self, sender, receiver):
        """Drops the packets of one direction, and tells nobody."""
        rule = f"from {self.host_of(sender)} to {self.host_of(receiver)} blackhole"
        _ip([f"rule add {rule}"])
        self._cuts.append(rule)

    def mend(self):
        _ip([f"rule del {self._cuts.pop()}" for _ in list(self._cuts)])

    def _add_machine(self, number):
        wait = "import sys; print(flush=True); sys.stdin.read()"
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        holder = self.enter_context(
            subprocess.Popen(["unshare", "--net", sys.executable, "-Sc", wait], **pipes)
        )
        holder.stdout.readline()
        link, router = f"link{number}", f"10.77.{number}.1"
        _ip(
            [
                f"link add name {link} type veth peer name eth0 netns {holder.pid}",
                f"address add {router}/24 dev {link}",
                f"link set {link} up",
            ]
        )
        _ip(
            [
                f"address add {self.host_of(number)}/24 dev eth0",
                "link set eth0 up",
                "link set lo up",
                f"route add default via {router}",
            ],
            ["nsenter", f"--net=/proc/{holder.pid}/ns/net"],
        )
        return holder
