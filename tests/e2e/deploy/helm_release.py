"""The chart as the real Helm renders it, and its pod as a kubelet would lay it out."""

import itertools
import json
import shutil
import tempfile
from pathlib import Path

import pytest
from deployed_server import DEPLOY
from installed_tools import run_tool

yaml = pytest.importorskip("yaml")

CHART = DEPLOY / "helm/hashery"
IMAGE = {"image": {"repository": "registry.example.com/hashery"}}
# `helm template` leaves out the notes, so a copy of the chart has them as an object too.
_NOTES = 'kind: Notes\ntext: {{ include "hashery/templates/NOTES.txt" . | toJson }}\n'
_versions = itertools.count()


def helm(*words, values, status=0):
    """The words are followed by the chart's folder."""
    with tempfile.TemporaryDirectory() as folder:
        chart = shutil.copytree(CHART, f"{folder}/hashery")
        if words[0] == "template":
            Path(chart, "templates/notes.yaml").write_text(_NOTES)
        flags = [f"--set-json={key}={json.dumps(value)}" for key, value in (IMAGE | values).items()]
        # It needs no cluster, and is kept from the developer's.
        env = {"KUBECONFIG": f"{folder}/none"}
        return run_tool("helm", *words, chart, *flags, status=status, env=env)


class Release:
    """The release `ids` in the namespace `ads`."""

    def __init__(self, values):
        text = helm("template", "--namespace=ads", "ids", values=values).stdout
        self.objects = {each["kind"]: each for each in yaml.safe_load_all(text) if each}
        self.notes = self.objects.pop("Notes")["text"]
        self.set = self.objects["StatefulSet"]["spec"]
        self.pod = self.set["template"]["spec"]
        (self.container,) = self.pod["containers"]
        self.variables = {x["name"]: x["value"] for x in self.container["env"] if "value" in x}

    def mount_all(self, root, secrets):
        """`secrets` has each secret's keys and texts. Returns where each secret now is."""
        names = {each["name"]: each["secret"]["secretName"] for each in self.pod.get("volumes", [])}
        places = {}
        for mount in self.container["volumeMounts"]:
            assert "subPath" not in mount
            folder = root.mount(mount["mountPath"])
            if name := names.get(mount["name"]):
                places[name] = folder
                project_secret(folder, secrets[name])
            else:
                (folder / "lost+found").mkdir()
                folder.chmod(0o2775)
        return places


def project_secret(folder, texts):
    """Each key is a link through `..data`, which is itself a link that an update replaces."""
    version = folder / f"..{next(_versions)}"
    version.mkdir()
    for key, text in texts.items():
        (version / key).write_text(text)
        if not (folder / key).is_symlink():
            (folder / key).symlink_to(f"..data/{key}")
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").rename(folder / "..data")
