"""The flags that say how to read a file, which most commands take.

@with_reading_flags(labelled=False)
def count(file: Path, reading: Reading) -> None:
    options = read_options(**reading)
"""

import functools
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, get_args

from typer import Option

from absa_fl.core.validation import key_of
from absa_fl.data.labels import LABELS_EXAMPLE
from absa_fl.data.options import COLUMNS_EXAMPLE, ReadOptions

Command = Callable[..., None]
Reading = dict[str, Any]  # The reading flags that the user has given, by their option's name.

_HELP = {
    "columns": f"Columns by name or number: {COLUMNS_EXAMPLE}, or 'text=title|body'",
    "labels": f"What labels mean: {LABELS_EXAMPLE}",
    "encoding": "If not UTF-8, UTF-16 or Windows-1252: cp1251, gbk...",
    "sheet": "If a workbook has several with data.",
    "hidden_rows": "Also read rows and columns that a workbook hides or filters out.",
    "incomplete_marks": "For finding aspects: the texts may have aspects that are not marked.",
    "unmarked": "For finding aspects: texts without a mark are to skip, or have no-aspect.",
}
_FOR_LABELLED_FILES = ("labels", "incomplete_marks", "unmarked")


def with_reading_flags(*, labelled: bool) -> Callable[[Command], Command]:
    """Give a command these flags. If it has the parameter `reading`, that gets their values."""
    flags = [_flag(name) for name in _HELP if labelled or name not in _FOR_LABELLED_FILES]

    def decorate(command: Command) -> Command:
        declared = signature(command).parameters

        def run(**values: Any) -> None:
            named = {flag.name: values.pop(flag.name) for flag in flags}
            reading = {name: value for name, value in named.items() if value not in (None, False)}
            command(**values, **({"reading": reading} if "reading" in declared else {}))

        kept = [declared[name] for name in declared if name != "reading"]
        return with_parameters(run, command, [*kept, *flags])

    return decorate


def with_parameters(wrapper: Command, command: Command, parameters: Sequence[Parameter]) -> Command:
    """Make Typer take `wrapper` for the `command`, but with these `parameters`."""
    functools.update_wrapper(wrapper, command)
    vars(wrapper)["__signature__"] = Signature(parameters)
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def plain_flag(name: str, kind: type, **option: Any) -> Any:
    """Return the annotation of a setting's flag: a switch, or else a value that may be left out."""
    return Annotated[bool if kind is bool else kind | None, Option(f"--{key_of(name)}", **option)]


def flag_parameter(name: str, flag: Any) -> Parameter:
    """Return the parameter from which Typer makes this `flag`, which is unset by default."""
    default = False if get_args(flag)[0] is bool else None
    return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=flag)


def _flag(name: str) -> Parameter:
    kind = bool if ReadOptions.model_fields[name].annotation is bool else str
    flag = plain_flag(name, kind, help=_HELP[name], rich_help_panel="Reading files")
    return flag_parameter(name, flag)
