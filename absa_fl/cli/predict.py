"""`absa-fl predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from absa_fl import terminal
from absa_fl.cli.output import JsonFlag, result_output
from absa_fl.data.example import POLARITIES, Mention, find_aspect
from absa_fl.errors import AbsaError


def predict(
    model: Annotated[Path, Argument(help="A run's model folder.")],
    text: Annotated[str, Option(help="The sentence.")],
    aspect: Annotated[list[str], Option(help="The term to judge. Repeatable.")],
    as_json: JsonFlag = False,
) -> None:
    """Predict the polarity of an aspect in a sentence."""
    for flag, value in [("--text", text), *(("--aspect", term) for term in aspect)]:
        if not value.strip():
            raise AbsaError(f"{flag} is empty. Give it some words.")
        if any("\ud800" <= character <= "\udfff" for character in value):
            raise AbsaError(f"{flag} is not valid UTF-8. Set the terminal's encoding to UTF-8.")
    mentions = [Mention(text, term, find_aspect(text, term)) for term in map(str.strip, aspect)]

    from absa_fl import prediction

    with result_output(as_json) as emit:
        results = prediction.predict(model, mentions)
        for mention in mentions:
            if mention.start is None:
                terminal.warn(f"The text does not contain {mention.aspect!r}.")
        if not as_json:
            rows = [
                [result["aspect"], result["polarity"]]
                + [f"{share:.3f}" for share in result["probabilities"].values()]
                for result in results
            ]
            terminal.show_table(["aspect", "polarity", *POLARITIES], rows, text_columns=(0, 1))
        emit(results)
