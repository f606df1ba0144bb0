"""Soaks a server: mixed callers in several processes, churn, snapshots, backups, publishes and
kills, with every answer checked against a model. The exit status is 1 at the first wrong one.

The seed fixes each caller's requests and the moments of the kills, but not how they interleave.
The data goes under TMPDIR.
"""

import argparse
import importlib.util
import json
import os
import sys
import tempfile
import traceback
from pathlib import Path

# The models are those of the end-to-end tests.
sys.path.insert(1, str(Path(__file__).resolve().parents[1] / "e2e" / "support"))

from access import ROOT, write_tokens
from cli_process import Cli
from deployment import Deployment
from reach import METRICS_FLAGS, Reach
from server_group import await_same
from server_process import clean_environment
from soak import Soak
from waiting import wait_until

WAYS = ("grpc", "same_host", "pipeline", "gpu", "cli")


def some_of(*allowed):
    def parse(text):
        words = list(dict.fromkeys(text.split(",")))
        if not set(words) <= set(allowed):
            raise argparse.ArgumentTypeError(f"got {text!r}, expected some of {','.join(allowed)}")
        return words

    return parse


def parse_options():
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="default 60")
    parser.add_argument("--seed", type=int, default=0, help="default 0")
    parser.add_argument("--device", default="auto", help="the server's: auto, cpu or cuda:0")
    parser.add_argument("--keys", type=int, default=10**6, help="of a large table. Default 1M")
    parser.add_argument(
        "--ways",
        type=some_of(*WAYS),
        help=f"a process for each of {','.join(WAYS)}. Default all that can work here",
    )
    parser.add_argument(
        "--durability",
        type=some_of("sync", "async"),
        default=["sync", "async"],
        help="of the sessions that must lose nothing. Default both",
    )
    parser.add_argument(
        "--on-data-loss",
        choices=("raise", "ignore"),
        default="raise",
        help="the clients'. Under ignore a kill loses writes in silence, so the soak must fail",
    )
    parser.add_argument(
        "--access",
        choices=("tokens", "local"),
        default="tokens",
        help="a token with its own rights for each process, or the local token. Default tokens",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also writes the summary there")
    options = parser.parse_args()
    if not options.seconds > 0 or options.seed < 0 or options.keys < 100:
        parser.error("expected --seconds above 0, --seed of 0 or more, and --keys of 100 or more")
    if options.ways == ["cli"]:
        parser.error("--ways: got only cli, expected another beside it")
    default = Path(__file__).resolve().parents[2] / "build" / "bin"
    options.bin_dir = Path(os.environ.get("HASHERY_BIN_DIR") or default).resolve()
    return options


def possible_ways(device):
    has_gpu_tensors = device != "cpu" and importlib.util.find_spec("torch")
    return [way for way in WAYS if way != "gpu" or has_gpu_tensors]


def print_sample(sample, is_first):
    if is_first:
        print("  ".join(f"{name:>9}" for name in sample))
    print("  ".join(f"{x:{max(len(name), 9)},.0f}" for name, x in sample.items()), flush=True)


def hand_over(primary, follower):
    """The follower becomes the primary, and has everything."""
    await_same(follower, primary)
    primary.client.set_standby(follower.address)
    assert not follower.client.promote().replication.is_follower
    await_same(follower, primary)


def check_what_is_left(deployment, reach, bin_dir):
    """The server holds nothing for callers that have gone, and its files are sound."""
    deployment.client.close()
    with deployment.connect(transport="grpc") as client:

        def is_anything_held():
            usage = client.info().usage
            return usage.queued_bytes or usage.streams or usage.sockets or usage.buffers

        wait_until(lambda: not is_anything_held(), "the server to let go of its callers")
    reach.add(deployment)
    deployment.stop()
    Cli(bin_dir, deployment.address, deployment.folder).run("check", deployment.data_dir)


def run(options, summary):
    write_tokens(options.token_file, WAYS)
    flags = METRICS_FLAGS + (("--tokens", options.token_file) if options.access == "tokens" else ())
    follower_flags = (*flags, "--follow-token-file", options.token_file.with_name("root"))
    follower_flags[-1].write_text(ROOT)
    with (
        Deployment(options.bin_dir, options.device, flags=flags) as deployment,
        Deployment(
            options.bin_dir, "cpu", flags=(*follower_flags, "--follow", deployment.address)
        ) as follower,
        Deployment(options.bin_dir, "cpu") as second_shard,
    ):
        device = deployment.client.info().device
        ways = options.ways or possible_ways(device)
        print(f"Soaking {device} with the seed {options.seed}, by {', '.join(ways)}", flush=True)
        reach = Reach()
        soak = Soak(deployment, follower, second_shard.address, reach, ways, options)
        summary |= {"device": device, "ways": ways, "samples": soak.samples}
        try:
            soak.run(lambda sample: print_sample(sample, len(soak.samples) == 1))
        except BaseException:
            if deployment.server:
                print(f"The server's log ends:\n{deployment.server.log[-2000:]}", file=sys.stderr)
            raise
        finally:
            soak.close()
            summary["counts"] = soak.counts()
        hand_over(deployment, follower)
        for server in (deployment, follower):
            check_what_is_left(server, reach, options.bin_dir)
    summary["missed"] = reach.missed()


def main():
    options = parse_options()
    # The user's own settings describe some other server.
    for name in os.environ.keys() - clean_environment().keys():
        del os.environ[name]
    os.environ |= {"HASHERY_BIN_DIR": str(options.bin_dir), "HASHERY_TOKEN": ROOT}
    summary = {"seed": options.seed, "seconds": options.seconds, "counts": {}, "failure": None}
    try:
        with tempfile.TemporaryDirectory(prefix="hashery-") as folder:
            options.token_file = Path(folder, "tokens")
            run(options, summary)
    except Exception as error:
        traceback.print_exc()
        summary["failure"] = f"{type(error).__name__}: {str(error).strip()}"
    for name, count in summary["counts"].items():
        print(f"{count:15,}  {name}")
    if summary.get("missed"):
        print(f"Never called: {', '.join(summary['missed'])}")
    print(f"FAILED: {summary['failure']}" if summary["failure"] else "Every answer was right")
    if options.json:
        options.json.write_text(json.dumps(summary, indent=1) + "\n")
    return 1 if summary["failure"] else 0


if __name__ == "__main__":
    sys.exit(main())
