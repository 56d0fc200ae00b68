"""`cluster` and `olm`: an API server that answers, and an OLM on it."""

from olmkit.api.kinds import OLM_CONFIG
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import Step, command
from olmkit.olm.install import converge as installer
from olmkit.olm.survey import survey
from olmkit.testing.context import Trial


async def cluster(trial: Trial) -> str:
    trial.cluster = await trial.site.cluster()
    if lease := trial.cluster.lease:
        lease.purpose = f"olmkit test of {trial.subject.package.name}"
    return "a sandbox" if trial.cluster.box else f"context {trial.client.config.context}"


async def olm(trial: Trial) -> str:
    options, client = trial.options, trial.client
    if trial.cluster.box:
        if not options.keep:  # nobody will look at the copies, which are large
            features = {"features": {"disableCopiedCSVs": True}}
            await client.patch(OLM_CONFIG, "cluster", patch={"spec": features})
        return "built-in"
    installation = await survey(client, None)
    if installation.state in ("absent", "partial") and options.wants_olm:
        wanted = installer.Options(
            version=options.olm_version,
            manifests=options.olm_manifests,
            timeout=options.timeout,
            ignore=options.ignore,
        )
        trial.findings += (await installer.install(client, wanted)).findings
        return f"installed {(await survey(client, None)).version}"
    if installation.state == "absent":
        remedy: list[Step] = ["Pass --install-olm, or first run:", command("olmkit olm install")]
        message = "this cluster has no OLM"
        raise OlmkitError.of(Finding("olm-not-installed", "error", message, fix=remedy))
    return " ".join(map(str, filter(None, (installation.provider, installation.version))))
