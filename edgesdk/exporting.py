"""`edgesdk export`: picks the exporter that the destination asks for."""

from pathlib import Path
from typing import Any

from edgesdk.codegen.targets import find_target
from edgesdk.config import ConfigLike
from edgesdk.errors import InputError
from edgesdk.files import PathLike, check_output, replacing
from edgesdk.project import BundleLike, Project, source_files


def export(
    output: PathLike | None = None,
    *,
    c: PathLike | None = None,
    target: str | None = None,
    float_io: bool = False,
    bundle: BundleLike = None,
    config: ConfigLike = None,
) -> dict[str, Any]:
    """Writes the header and libraries into the folder `c`, or else `output`.

    A .tflite is the config's model in standard int8. A .tar.gz is a release of the bundle that installs itself.
    """
    if (output is None) == (c is None):
        raise InputError("give one of -o FILE.tflite, -o FILE.tar.gz and --c DIR")
    if output is not None:
        check_output(Path(output), suffixes=(".tflite", ".tar.gz", ".tgz"))
    if output is not None and Path(output).suffix.lower() == ".tflite":
        if bundle is not None or target is not None:
            raise InputError("a .tflite is made from the config's model, so --bundle and --target do not apply")
        return _export_tflite(Path(output), config, float_io)
    if float_io:
        raise InputError("--float-io is for a .tflite")
    project = Project.open(bundle, config)
    cpu = find_target(target).cpu if target else project.bundle.cpu
    if output is not None:
        from edgesdk.deploy.api import export_release

        check_output(Path(output), project.files)
        return {"output": str(output), **export_release(project, Path(output), cpu)}
    from edgesdk.emulator.export import export_c

    assert c is not None
    return {"output": str(c), **export_c(project.bundle, c, cpu, project.files)}


def _export_tflite(path: Path, config: ConfigLike, float_io: bool) -> dict[str, Any]:
    from edgesdk import pipeline
    from edgesdk.calibration.export import export_int8
    from edgesdk.config.loading import load_config

    settings = load_config(config)
    check_output(path, source_files(settings))
    imported = pipeline.import_stage(settings)
    samples = pipeline.calibration_samples(settings, imported.graph, imported)
    content, quantization = export_int8(imported.source, imported.graph, samples, settings, float_io=float_io)
    with replacing(path) as file:
        file.write(content)
    return {"output": str(path), "quantization": quantization}
