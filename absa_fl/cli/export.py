"""`absa-fl export`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from absa_fl.cli import flags
from absa_fl.cli.output import JsonFlag, result_output
from absa_fl.config.manifest import model_files
from absa_fl.config.memory_class import class_of
from absa_fl.config.own_code import source_file
from absa_fl.errors import AbsaError
from absa_fl.storage.files import private_as
from absa_fl.storage.outputs import check_files, check_nameable
from absa_fl.terminal import console


def export(
    model: Path,
    out: Annotated[Path, Option(help="The file to write.")] = Path("model.onnx"),
    overwrite: flags.Overwrite = False,
    memory_class: flags.MemoryClass = None,
    as_json: JsonFlag = False,
) -> None:
    """Write the model, with its memory and tokenizer, as one ONNX file.

    MODEL is a run's folder, or the model folder in it.
    """
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise AbsaError("Export needs the onnx extra. In the clone, run: pip install '.[onnx]'")
    check_nameable(out.absolute())
    check_files([out], [*model_files(model), source_file(memory_class)], overwrite)

    from absa_fl.model.bundle import ModelBundle
    from absa_fl.model.onnx_export import write_onnx

    with result_output(as_json) as emit, private_as(model_files(model)):
        bundle = ModelBundle.load(model, class_of(memory_class))
        console.say("Exporting")
        difference = write_onnx(bundle, out)
        console.say(
            f"Saved in {out} ({out.stat().st_size / 1e6:,.0f} MB). On trial sentences, its "
            f"probabilities are within {difference:.0e} of the model's."
        )
        emit({"file": str(out), "largest_difference": difference})
