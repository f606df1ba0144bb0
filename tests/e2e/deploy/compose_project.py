"""A copy of deploy/ with its secrets made, as the real docker-compose reads it."""

import json
import shutil

from deployed_server import DEPLOY, make_secrets
from installed_tools import run_tool


class ComposeProject:
    def __init__(self, folder):
        self.folder = folder / "deploy"
        shutil.copytree(DEPLOY, self.folder, ignore=shutil.ignore_patterns("secrets", ".env"))
        self.secrets = self.folder / "secrets"
        make_secrets(self.secrets)

    def read(self, *overrides, **variables):
        files = [f"--file={self.folder}/compose/{name}" for name in ("compose.yaml", *overrides)]
        # It needs no engine, and is kept from the developer's.
        variables |= {"DOCKER_HOST": f"unix://{self.folder}/none", "DOCKER_CONFIG": self.folder}
        words = [*files, "--profile=*", "config", "--format=json"]
        done = run_tool("docker-compose", *words, env=variables)
        assert done.stderr == ""
        return json.loads(done.stdout)


def mount_all(root, model, name):
    """Gives the root a service's volumes and secrets, but for those that it has already."""
    service = model["services"][name]
    for volume in service["volumes"]:
        if not root.path(volume["target"]).exists():
            source = volume["source"] if volume["type"] == "bind" else None
            assert root.mount(volume["target"], source).exists()
    for secret in service.get("secrets", []):
        file = model["secrets"][secret["source"]]["file"]
        assert root.mount(f"/run/secrets/{secret['source']}", file).exists()
