"""`absa-fl distill`."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from absa_fl.config import flags
from absa_fl.config.manifest import HEAD, Manifest, model_folder
from absa_fl.config.own_code import load_memory_class, source_file
from absa_fl.config.presets import STUDENT
from absa_fl.config.resolve import resolve_settings
from absa_fl.core import console
from absa_fl.core.console import JsonFlag, result_output
from absa_fl.core.environment import tune_allocator
from absa_fl.core.errors import Interrupted
from absa_fl.core.files import private_as
from absa_fl.data.options import read_options
from absa_fl.data.reading_flags import Reading, with_reading_flags
from absa_fl.data.reviews import corpus_texts
from absa_fl.inference.command_io import stored_files
from topic_model.corpus import domain_files

_MAX_SENTENCES = 2_000_000


@with_reading_flags(labelled=False)
def distill(
    model: flags.Model,
    text: Annotated[
        list[Path], Option(help="A file, zip or folder of unlabelled reviews. Repeatable.")
    ],
    reading: Reading,
    out: Annotated[Path, Option(help="The folder to write to.")] = Path("runs/student"),
    encoder: Annotated[str | None, Option(help="The student's. Default: that of quick.")] = None,
    layers: Annotated[
        int | None, Option(min=1, help="Keep so many of the encoder's layers. Fewer are faster.")
    ] = None,
    sentences: Annotated[
        int, Option(min=1, max=_MAX_SENTENCES, help="The most to take, from each --text in turn.")
    ] = 100_000,
    epochs: Annotated[int | None, Option(help=f"Default: {STUDENT['epochs']}.")] = None,
    learning_rate: Annotated[
        float | None, Option(help=f"Default: {STUDENT['learning_rate']}.")
    ] = None,
    seed: int = 0,
    device: flags.Device = "auto",
    precision: Annotated[
        str, Option(help="The teacher's: auto, fp32, bf16 or int8. fp32 holds for the student too.")
    ] = "auto",
    memory_class: flags.MemoryClass = None,
    overwrite: flags.Overwrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Train a small, fast model to imitate a large one. It resumes by itself.

    MODEL is the teacher: a run's folder, or the model folder in it.
    """
    tune_allocator()
    from absa_fl.distillation.folder import DistillFolder
    from absa_fl.distillation.sentences import draw_sentences

    teacher = Manifest.read(model_folder(model))
    overrides = {"encoder": encoder, "epochs": epochs, "learning_rate": learning_rate}
    settings = resolve_settings(
        STUDENT
        | {"seed": seed, "device": device, "max_length": max(teacher.max_length, 16), "out": out}
        | {name: value for name, value in overrides.items() if value is not None}
    )
    options = read_options(**reading)
    domains, folder = [domain_files(path) for path in text], DistillFolder(out)
    inputs = [*text, *(file for files in domains for file in files), Path(settings.model.encoder)]
    inputs += stored_files(model)
    folder.check_free([*inputs, source_file(memory_class)], overwrite)

    with result_output(as_json) as emit, private_as([*inputs, folder.model / HEAD]):
        implicit = bool(teacher.extraction and teacher.extraction.implicit)
        read = partial(corpus_texts, options=options)
        drawn = draw_sentences(domains, read, sentences, seed, implicit)

        from absa_fl.distillation import run

        try:
            result = run.distill(
                run.TeacherOptions(model, precision, load_memory_class(memory_class)),
                drawn,
                settings,
                folder,
                layers,
            )
        except (Interrupted, KeyboardInterrupt) as stop:
            raise Interrupted(f"{str(stop) or 'Stopped.'} The same command goes on.") from stop
        console.say(
            f"On {result.held_out:,} sentences that it has not learnt from, the student gives "
            f"{result.agreement:.1%} of the teacher's polarities. To score it on labelled data:\n"
            f"  absa-fl evaluate {shlex.quote(result.model)} FILE"
        )
        emit(result)
