"""Doctor on large clusters: one full of copied CSVs, and one full of broken operators."""

import json
import tempfile
from pathlib import Path

from benchmarks.harness import OLMKIT, Row, run
from olmkit import yamlio
from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.objects import name_of
from tests.diagnosis.scenes import Scene, crowded, waiting

OPERATORS, NAMESPACES = 200, 500
_MARK = "NAMESPACE-OF-THE-COPY"


def bench_doctor():
    with tempfile.TemporaryDirectory() as folder:
        originals, copies = _cluster(Path(folder))
        for form, write in (("JSON", _write_json), ("YAML", _write_yaml)):
            path = Path(folder, "cluster")
            with path.open("w") as stream:
                write(stream, originals, copies)
            usage = run(OLMKIT, "doctor", "--from", path, expect=1)
            size = f"{path.stat().st_size >> 20} MB of {form}"
            name = f"doctor, {len(copies) * NAMESPACES:,} copied CSVs in {size}"
            yield Row(name, usage.seconds)
            yield Row(f"{name}: memory", usage.megabytes, "MB")


def bench_doctor_growth():
    for size in (100, 400):
        with tempfile.TemporaryDirectory() as folder:
            scene = crowded(Path(folder), size)
            usage = run(OLMKIT, "doctor", "--from", scene.write(), expect=1)
            yield Row(
                f"doctor, {len(scene.objects):,} objects, most operators broken", usage.seconds
            )


def _cluster(folder):
    """The objects, with one operator broken, and a copy of each CSV."""
    scene = Scene(folder)
    operators = [scene.operator(f"operator{index}", f"home{index}") for index in range(OPERATORS)]
    waiting(operators[-1].installing().pod, "ErrImagePull", "not found")
    for index in range(NAMESPACES):
        scene.add(kinds.NAMESPACE, f"tenant{index}")
    copies = [
        olm.CSV.new(
            name_of(item.csv),
            _MARK,
            metadata={"labels": {"olm.copiedFrom": item.namespace}},
            spec=item.csv["spec"],
            status={"phase": "Succeeded", "reason": "Copied"},
        )
        for item in operators
    ]
    return scene.objects, copies


def _write_json(stream, originals, copies):
    text = ",\n".join(json.dumps(obj, indent=4) for obj in copies)
    stream.write('{\n"apiVersion": "v1",\n"items": [\n')
    stream.writelines(text.replace(_MARK, f"tenant{index}") + ",\n" for index in range(NAMESPACES))
    stream.write(",\n".join(json.dumps(obj, indent=4) for obj in originals))
    stream.write('\n],\n"kind": "List"\n}\n')


def _write_yaml(stream, originals, copies):
    text = yamlio.dump(copies)
    stream.write("apiVersion: v1\nitems:\n")
    stream.writelines(text.replace(_MARK, f"tenant{index}") for index in range(NAMESPACES))
    stream.write(yamlio.dump(originals) + "kind: List\n")
