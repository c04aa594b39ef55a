"""`absa-fl adapt`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from absa_fl.config import flags
from absa_fl.config.flat import FlatSettings
from absa_fl.config.manifest import Manifest, model_folder
from absa_fl.config.settings import MAX_FOLDS
from absa_fl.core.console import JsonFlag, result_output
from absa_fl.core.errors import AbsaError
from absa_fl.data.reading_flags import Reading, with_reading_flags

# The flags that pass on to the trainings. The others share a setting's name, but not its meaning.
_SETTINGS = FlatSettings.model_fields.keys() - {"out", "folds", "encoder", "overwrite", "reading"}


@with_reading_flags(labelled=True)
def adapt(
    model: flags.Model,
    data: Annotated[list[Path], Option(help="Your labelled file, or a folder with its splits.")],
    out: Annotated[Path, Option(help="A folder for the model that is kept, and the scores.")],
    reading: Reading,
    folds: Annotated[
        int | None,
        Option(help="Only if the model never saw your file: cross-validate on all of its rows."),
    ] = None,
    encoder: Annotated[
        str | None, Option(help="The base model or pretrained encoder that the run began from.")
    ] = None,
    download: Annotated[
        bool, Option("--download", help="Fetch that encoder, and any public data that is missing.")
    ] = False,
    config: Annotated[Path | None, Option(help="A TOML file with epochs, rate and such.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    device: flags.Device = "auto",
    memory_class: flags.MemoryClass = None,
    overwrite: flags.Overwrite = False,
    as_json: JsonFlag = False,
    redact: flags.Redact = False,
    redact_terms: flags.RedactTerms = None,
) -> None:
    """Find out whether joining pays, and keep the best model for your data. Nothing is sent.

    MODEL is the shared model's folder. It is compared with itself fine-tuned on your data, and with
    a model trained on that alone. If you took part in its run, read and redact as your node did,
    so that the same rows are held out.
    """
    values = {name: value for name, value in locals().items() if name in _SETTINGS and value}
    if len(data) > 1:
        raise AbsaError("`adapt` takes one data set. Join the files, or run it for each.")
    if folds is not None and not 2 <= folds <= MAX_FOLDS:
        raise AbsaError(f"--folds is from 2 to {MAX_FOLDS}, not {folds}.")
    Manifest.read(model_folder(model))

    from absa_fl.adaptation.plan import plan
    from absa_fl.adaptation.result import show
    from absa_fl.adaptation.run import adapt

    with result_output(as_json) as emit:
        planned = plan(model, values | reading, config, encoder, download)
        result = adapt(planned, folds, out, overwrite)
        show(result)
        emit(result)
