"""The files in deploy/, each read by the parser or schema of the system that it is written for.

Nothing here needs a container engine, Kubernetes or a SLURM controller.
"""

import importlib
import json
import os
import re
import runpy
import shlex
import shutil
import socket
import stat
import subprocess
import sys
import urllib.error
import urllib.request
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import pytest
import typer
import yaml

from tiledroads.cli.main import program

ROOT = Path(__file__).parents[1]
DEPLOY = ROOT / "deploy"
KEYS = {"MINIO_ROOT_USER": "dummy", "MINIO_ROOT_PASSWORD": "dummy-password"}
OLDEST_KUBERNETES = "1.30"

Document = dict[str, Any]
Outcome = subprocess.CompletedProcess[str]


def absent(reason: str) -> NoReturn:
    if os.environ.get("TILEDROADS_CI") == "1":
        pytest.fail(reason)
    pytest.skip(reason)


def library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        absent(f"{error.name} is not installed; it is in the deploy-checks extra")


def run(name: str, *arguments: str, text: str = "", env: dict[str, str] | None = None) -> Outcome:
    """Run a program with no settings from the caller's environment."""
    folders = [ROOT / ".tools" / "bin", Path(sys.executable).parent, *os.get_exec_path()]
    program = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    if program is None:
        absent(f"{name} is not installed; .ci/tools and deploy-checks provide the validators")
    return subprocess.run(
        [program, *arguments], input=text, env=env or {}, capture_output=True, text=True, timeout=60
    )


def accepted(outcome: Outcome) -> str:
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    return outcome.stdout


def rejected(outcome: Outcome) -> str:
    assert outcome.returncode != 0
    return outcome.stdout + outcome.stderr


def source(name: str, old: str = "", new: str = "") -> str:
    text = (DEPLOY / name).read_text()
    assert old in text
    return text.replace(old, new, 1)


def dask_options(command: list[str]) -> Document:
    """What Dask's own command line makes of `dask scheduler ...` or `dask worker ...`."""
    assert command[0] == "dask"
    main = library(f"distributed.cli.dask_{command[1]}").main
    options = main.make_context(command[1], command[2:]).params
    # Dask keeps what it does not know for preload scripts, and refuses it only once running.
    assert not options["preload_argv"]
    return options


def assert_lean_worker(options: Document) -> None:
    assert options["nthreads"] == 1
    assert library("dask.utils").parse_bytes(options["memory_limit"]) > 1.5e9
    assert options["dashboard_address"].startswith("127.0.0.1:")


@pytest.mark.parametrize(
    ("ci", "outcome"), [("", pytest.skip.Exception), ("1", pytest.fail.Exception)]
)
def test_a_missing_validator_skips_except_in_ci(
    monkeypatch: pytest.MonkeyPatch, ci: str, outcome: type[BaseException]
) -> None:
    monkeypatch.setenv("TILEDROADS_CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as caught:
        run("no-such-validator")
    assert caught.type is outcome


# Dockerfile


def hadolint(text: str) -> Outcome:
    return run("hadolint", "--no-color", "-", text=text, env={"LANG": "C.UTF-8"})


@pytest.fixture(scope="module")
def image_user() -> str:
    steps = library("dockerfile").parse_string(source("Dockerfile"))
    last_stage = max(index for index, step in enumerate(steps) if step.cmd.upper() == "FROM")
    users = [step.value[0] for step in steps[last_stage:] if step.cmd.upper() == "USER"]
    return users[-1] if users else "0:0"


def test_dockerfile_is_valid() -> None:
    accepted(hadolint(source("Dockerfile")))


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("WORKDIR", "CHDIR", "unexpected"),
        ("--from=build", "--from=builder", "DL3022"),
        ("USER 10001:10001", "USER root", "DL3002"),
    ],
)
def test_broken_dockerfile_is_rejected(old: str, new: str, complaint: str) -> None:
    assert complaint in rejected(hadolint(source("Dockerfile", old, new)))


def test_image_runs_as_a_numeric_user_other_than_root(image_user: str) -> None:
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", image_user)


def test_build_context_is_the_package_and_nothing_else() -> None:
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    rules = [line for line in lines if not line.startswith("#")]
    assert rules[0] == "*"
    assert all((ROOT / rule[1:]).exists() for rule in rules if rule.startswith("!"))


# Compose


def compose(text: str, env: dict[str, str] = KEYS) -> Outcome:
    arguments = ["--file=-", f"--env-file={os.devnull}", "--profile=*", "config", "--format=json"]
    return run("docker-compose", *arguments, text=text, env=env)


@pytest.fixture(scope="module")
def services() -> Document:
    return json.loads(accepted(compose(source("compose.yaml"))))["services"]


def test_compose_joins_client_workers_and_store(services: Document) -> None:
    port = dask_options(services["scheduler"]["command"])["port"]
    worker = dask_options(services["worker"]["command"])
    assert_lean_worker(worker)
    assert worker["scheduler"] == services["extract"]["entrypoint"][-1] == f"tcp://scheduler:{port}"
    secret = services["minio"]["environment"]["MINIO_ROOT_PASSWORD"]
    for name in ("worker", "extract", "bucket"):
        assert services[name]["environment"]["AWS_SECRET_ACCESS_KEY"] == secret
        assert services[name]["environment"]["AWS_ENDPOINT_URL"] == "http://minio:9000"


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("healthcheck:", "health_check:", "health_check"),
        ("minio: {condition", "store: {condition", "undefined service"),
        ("9000:9000", "9000:none", "none"),
    ],
)
def test_broken_compose_file_is_rejected(old: str, new: str, complaint: str) -> None:
    assert complaint in rejected(compose(source("compose.yaml", old, new)))


@pytest.mark.parametrize("key", KEYS)
def test_compose_has_no_default_credentials(key: str) -> None:
    others = {name: value for name, value in KEYS.items() if name != key}
    assert key in rejected(compose(source("compose.yaml"), others))


def test_compose_publishes_only_the_store_and_only_on_loopback(services: Document) -> None:
    published = {
        (name, port.get("host_ip"))
        for name, service in services.items()
        for port in service.get("ports", [])
    }
    assert published == {("minio", "127.0.0.1")}
    assert not any("network_mode" in service for service in services.values())


def test_compose_keeps_the_image_unprivileged(services: Document) -> None:
    for name in services.keys() - {"minio"}:
        assert not services[name].keys() & {"user", "privileged", "cap_add"}
        assert services[name]["cap_drop"] == ["ALL"]


# Kubernetes


def closed(schema: Document) -> Document:
    """A CRD's schema with unknown fields refused, as the API server's strict validation does."""
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {name: closed(part) for name, part in schema["properties"].items()}
        if not schema.get("x-kubernetes-preserve-unknown-fields"):
            schema.setdefault("additionalProperties", False)
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = closed(schema[key])
    return schema


@pytest.fixture(scope="module")
def crd() -> Document:
    chart = files(library("dask_kubernetes")) / "operator/deployment/helm/dask-kubernetes-operator"
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return yaml.load((chart / "crds/daskjob.yaml").read_text(), loader)["spec"]


def validate_manifest(text: str, crd: Document) -> None:
    policy, job = yaml.safe_load_all(text)
    library("kubernetes_validate").validate(policy, OLDEST_KUBERNETES, strict=True)
    versions = {f"{crd['group']}/{version['name']}": version for version in crd["versions"]}
    assert job.pop("kind") == crd["names"]["kind"]
    schema = closed(versions[job.pop("apiVersion")]["schema"]["openAPIV3Schema"])
    # The API server checks the envelope itself; a CRD does not describe it.
    assert job.pop("metadata").keys() == {"name"}
    library("jsonschema").Draft4Validator(schema).validate(job)


@pytest.fixture(scope="module")
def policy() -> Document:
    return next(yaml.safe_load_all(source("daskjob.yaml")))["spec"]


@pytest.fixture(scope="module")
def job() -> Document:
    return list(yaml.safe_load_all(source("daskjob.yaml")))[1]


@pytest.fixture(scope="module")
def pods(job: Document) -> dict[str, Document]:
    """The pods as the operator builds them, with the labels and variables that it adds."""
    operator = library("dask_kubernetes.operator.controller.controller")
    name, cluster = job["metadata"]["name"], job["spec"]["cluster"]["spec"]
    scheduler = operator.build_scheduler_deployment_spec(name, cluster["scheduler"]["spec"], {}, {})
    worker = operator.build_worker_deployment_spec(
        f"{name}-default", "roads", name, "0", cluster["worker"]["spec"], {}, {}
    )
    client = operator.build_job_pod_spec(name, name, "roads", job["spec"]["job"]["spec"], {}, {})
    return {
        "scheduler": scheduler["spec"]["template"],
        "worker": worker["spec"]["template"],
        "client": client,
    }


def pod_command(pod: Document) -> list[str]:
    (container,) = pod["spec"]["containers"]
    env = {variable["name"]: variable["value"] for variable in container.get("env", [])}
    return [re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], arg) for arg in container["command"]]


def selects(labels: dict[str, str], pod: Document) -> bool:
    return labels.items() <= pod["metadata"]["labels"].items()


def test_manifest_is_valid(crd: Document) -> None:
    validate_manifest(source("daskjob.yaml"), crd)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("readinessProbe:", "readyProbe:", "readyProbe"),
        ("replicas: 16", "replicas: many", "many"),
        ("policyTypes:", "policyType:", "policyType"),
    ],
)
def test_broken_manifest_is_rejected(crd: Document, old: str, new: str, complaint: str) -> None:
    with pytest.raises(library("jsonschema").ValidationError) as caught:
        validate_manifest(source("daskjob.yaml", old, new), crd)
    assert complaint in caught.value.message


def test_pods_find_the_scheduler(job: Document, pods: dict[str, Document]) -> None:
    service = job["spec"]["cluster"]["spec"]["scheduler"]["service"]
    assert [role for role, pod in pods.items() if selects(service["selector"], pod)] == [
        "scheduler"
    ]
    port = dask_options(pod_command(pods["scheduler"]))["port"]
    worker = dask_options(pod_command(pods["worker"]))
    assert_lean_worker(worker)
    assert worker["scheduler"].endswith(f":{port}")
    assert f"--scheduler={worker['scheduler']}" in pod_command(pods["client"])


def test_client_pod_uses_options_that_exist(pods: dict[str, Document]) -> None:
    executable, name, *arguments = pod_command(pods["client"])
    assert executable == "tiledroads"
    command = typer.main.get_command(program()).commands[name]
    _, unknown, _ = command.make_parser(typer.Context(command)).parse_args(arguments)
    assert not unknown


def test_pods_are_unprivileged(pods: dict[str, Document], image_user: str) -> None:
    for pod in pods.values():
        context = pod["spec"]["securityContext"]
        assert context["runAsNonRoot"]
        assert f"{context['runAsUser']}:{context['runAsGroup']}" == image_user
        assert pod["spec"]["automountServiceAccountToken"] is False
        (container,) = pod["spec"]["containers"]
        assert container["securityContext"]["allowPrivilegeEscalation"] is False


def test_pods_admit_only_each_other_and_the_operator(
    job: Document, policy: Document, pods: dict[str, Document]
) -> None:
    service = job["spec"]["cluster"]["spec"]["scheduler"]["service"]
    assert service["type"] == "ClusterIP"
    assert "externalIPs" not in service
    for pod in pods.values():
        assert selects(policy["podSelector"]["matchLabels"], pod)
        assert not pod["spec"].get("hostNetwork")
        assert not any("hostPort" in port for port in pod["spec"]["containers"][0].get("ports", []))
    assert policy["policyTypes"] == ["Ingress"]
    (own,), (operator,) = (rule["from"] for rule in policy["ingress"])
    assert own == {"podSelector": policy["podSelector"]}
    assert operator["namespaceSelector"]["matchLabels"] and operator["podSelector"]["matchLabels"]


# SLURM


def first_bad_directive(script: str, folder: Path) -> str:
    """What sbatch says of the first directive that it refuses, or nothing if it takes them all.

    It cannot check a script without a controller. But it stops at a bad directive before it calls
    one, so a bad one is added last: if that is the complaint, the others have been parsed.
    """
    end = script.index("\n", script.rindex("\n#SBATCH") + 1)
    script = f"{script[:end]}\n#SBATCH --end-of-directives{script[end:]}"
    with socket.socket() as no_controller:
        no_controller.bind(("127.0.0.1", 0))
        settings = [
            "ClusterName=test",
            "SlurmctldHost=localhost(127.0.0.1)",
            f"SlurmctldPort={no_controller.getsockname()[1]}",
            *(f"PluginDir={path}" for path in ROOT.glob(".tools/slurm/usr/lib/*/slurm-wlm")),
        ]
        (folder / "slurm.conf").write_text("\n".join(settings) + "\n")
        said = rejected(run("sbatch", text=script, env={"SLURM_CONF": str(folder / "slurm.conf")}))
    assert said
    return "" if "--end-of-directives" in said.splitlines()[0] else said


@pytest.fixture(scope="module")
def slurm() -> Document:
    library("dask_jobqueue")
    library("cryptography")
    return runpy.run_path(str(DEPLOY / "slurm.py"))


@pytest.fixture(scope="module")
def cluster(slurm: Document, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Any]:
    """The script's scheduler, on loopback, with no job submitted."""
    interfaces = library("psutil").net_if_addrs()
    loopback = next(
        name for name, own in interfaces.items() if any(a.address == "127.0.0.1" for a in own)
    )
    options = f"--cores 4 --partition cpu --account maps --interface {loopback} -- extract"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        with slurm["start_cluster"](slurm["parse"](options.split())) as cluster:
            yield cluster


def test_slurm_script_is_valid(tmp_path: Path) -> None:
    assert not first_bad_directive(source("slurm.py"), tmp_path)


@pytest.mark.parametrize(("old", "new"), [("--mem=", "--memory="), ("--time=04", "--time=four")])
def test_broken_slurm_script_is_rejected(tmp_path: Path, old: str, new: str) -> None:
    assert old[:5] in first_bad_directive(source("slurm.py", old, new), tmp_path)


def test_slurm_script_refuses_a_cluster_of_no_jobs(slurm: Document) -> None:
    with pytest.raises(SystemExit, match="2"):
        slurm["parse"](["--jobs", "0", "--", "extract"])


def test_worker_job_is_valid(cluster: Any, tmp_path: Path) -> None:
    script = cluster.job_script()
    assert not first_bad_directive(script, tmp_path)
    accepted(run("bash", "-n", text=script))
    assert "syntax error" in rejected(run("bash", "-n", text=script + "\nfi"))
    assert {"#SBATCH -p cpu", "#SBATCH -A maps", "#SBATCH --mem=8G"} <= set(script.splitlines())

    words = shlex.split(script.strip().splitlines()[-1])
    words = words[words.index("distributed.cli.dask_worker") + 1 :]
    words = [str(Path(word).expanduser()) if word[0] == "~" else word for word in words]
    worker = dask_options(["dask", "worker", *words])
    assert_lean_worker(worker)
    assert int(worker["n_workers"]) == 4
    assert worker["scheduler"].startswith("tls://") and worker["protocol"].startswith("tls")
    assert stat.S_IMODE(Path(worker["tls_key"]).stat().st_mode) == 0o600


def test_slurm_scheduler_admits_only_the_holder_of_its_key(slurm: Document, cluster: Any) -> None:
    dask, distributed = library("dask"), library("distributed")
    settings = dask.config.collect_env(slurm["client_environment"](cluster))
    with dask.config.set(dask.config.merge(dask.config.config, settings)):
        admitted = distributed.Security()
    with distributed.Client(cluster.scheduler_address, security=admitted) as client:
        assert client.scheduler_info()["id"] == cluster.scheduler.id

    other_run = distributed.Security.temporary()
    other_run.tls_ca_file = admitted.tls_ca_file
    with pytest.raises(OSError):
        distributed.Client(cluster.scheduler_address, security=other_run, timeout=0.5)


def test_slurm_scheduler_serves_no_status_pages(cluster: Any) -> None:
    server = cluster.scheduler.http_server
    assert server.address == "127.0.0.1"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="404"):
        direct.open(f"http://127.0.0.1:{server.port}/json/identity.json", timeout=10)
