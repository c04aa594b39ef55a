"""Reads the exports of the labelling tools Label Studio and doccano."""

from collections.abc import Mapping, Sequence
from typing import Any

from absa_fl.core.errors import AbsaError
from absa_fl.data.formats.literal import is_list_of, unpacked
from absa_fl.data.labels import is_polarity
from absa_fl.data.rows import Annotation, Record, cell, merge_tuples

# The labels of a span that is no aspect: opinion words, or the sentence of an opinion without any.
OPINION, SENTENCE = "opinion", "sentence"
CATEGORY = "category"  # The name of Label Studio's control in which a span's category is chosen.


def is_label_studio_task(value: Mapping[str, Any]) -> bool:
    annotations = _annotations(value)
    if not isinstance(value.get("data"), dict) or not isinstance(annotations, list):
        return False
    return all(isinstance(item, dict) and "result" in item for item in annotations)


def awaits_labels(value: object) -> bool:
    """Return whether this is a task of Label Studio that has only a model's predictions."""
    if not (isinstance(value, dict) and is_label_studio_task(value)):
        return False
    return bool(value.get("predictions")) and not _annotations(value)


def label_studio_record(line: int, task: Mapping[str, Any]) -> Record:
    """Flatten a task into its data, its spans and its relations.

    A choice for the whole text becomes a field, under its control's name. A model's predictions and
    cancelled annotations are left out, so a task with nothing else has no list of spans.
    """
    fields, relations = {"id": task.get("id"), **task["data"]}, []
    spans: list[dict[str, Any]] = []
    submitted = [item for item in _annotations(task) if not item.get("was_cancelled")]
    choices: dict[str, dict[str, None]] = {}
    for turn, annotation in enumerate(submitted):
        regions: dict[str, dict[str, Any]] = {}
        for place, result in enumerate(_objects(annotation["result"])):
            value = result["value"] if isinstance(result.get("value"), dict) else {}
            labels = [
                cell(label) for key in ("labels", "choices") for label in _list(value.get(key))
            ]
            if "from_id" in result:
                ends = {end: f"{turn} {result.get(end)}" for end in ("from_id", "to_id")}
                relations.append(ends | {"type": "".join(map(cell, _list(result.get("labels"))))})
            elif "start" in value:
                # The results of one region, such as its label and a choice, share an id.
                name = f"{turn} {result.get('id', place)}"
                span = {key: value[key] for key in ("start", "end", "text") if key in value}
                key = CATEGORY if result.get("from_name") == CATEGORY else "labels"
                region = regions.setdefault(name, span | {"id": name, "labels": []})
                region[key] = region.get(key, []) + labels
            elif labels:
                choices.setdefault(cell(result.get("from_name")), {}).update(dict.fromkeys(labels))
        spans += regions.values()
    fields |= {name: ", ".join(labels) for name, labels in choices.items()}
    if spans or (submitted and not choices):
        fields |= {"annotations": spans, "relations": relations}
    return Record.of(line, fields)._replace(submitted=bool(submitted))


def with_choices_on_spans(record: Record, file: object) -> Record:
    """Join the two lists in which Label Studio's short exports have spans and their polarities."""
    if "annotator" not in record.names:
        return record
    fields = record.fields()
    lists = {name: unpacked(value, file, record.line) for name, value in fields.items()}
    spans = [name for name, items in lists.items() if is_list_of(items, dict) and "end" in items[0]]
    choices = [
        name for name, items in lists.items() if is_list_of(items, str) and is_polarity(items[0])
    ]
    if len(spans) == 1 == len(lists[spans[0]]) and not choices:  # One choice is written bare.
        choices = [name for name, value in fields.items() if is_polarity(cell(value))]
        lists |= {name: [fields[name]] for name in choices}
    if len(spans) != 1 or len(choices) != 1:
        return record
    regions, polarities = lists[spans[0]], lists[choices[0]]
    if any(is_polarity(cell(label)) for region in regions for label in _list(region.get("labels"))):
        return record
    if len(regions) != len(polarities):
        raise AbsaError(
            f"{file}: line {record.line} has {len(regions)} spans and {len(polarities)} choices, "
            "and this export does not say which belong together. Export it from Label Studio as "
            "JSON, and not as JSON-MIN or CSV."
        )
    joined = [
        region
        | {
            "labels": [
                label,
                *(kind for kind in (OPINION, SENTENCE) if kind in _list(region.get("labels"))),
            ]
        }
        for region, label in zip(regions, polarities, strict=True)
    ]
    del fields[choices[0]]
    return Record.of(record.line, fields | {spans[0]: joined})


def is_doccanos(names: Sequence[str]) -> bool:
    """Return whether a record has the keys of doccano's export, in this or an earlier version."""
    spans = "label" in names or ("entities" in names and "relations" in names)
    return spans and ("Comments" in names or "id" in names)


def with_doccanos_text(value: dict[str, Any]) -> dict[str, Any]:
    """Give a "text" to an object from the versions of doccano that call it "data"."""
    if list(value)[:3] != ["id", "data", "label"] or not isinstance(value["data"], str):
        return value
    return {"text": value["data"]} | value if isinstance(value["label"], list) else value


def with_relations(mentions: Sequence[Annotation], relations: object) -> list[Annotation]:
    """Make a span that is labelled as an opinion part of each aspect that a relation ties it to.

    The polarity may then stand on the aspect, on the relation or on the opinion. Opinion words that
    are tied to nothing are an implicit opinion, and so is a span that is labelled as a sentence.
    """
    by_id = {span.id: span for span in mentions}
    opinions = {span.id for span in mentions if _is_opinion_words(span)}
    tied: dict[str, list[tuple[Annotation, str]]] = {}
    for relation in _objects(relations):
        ends = cell(relation.get("from_id")), cell(relation.get("to_id"))
        for aspect, opinion in (ends, ends[::-1]):
            if opinion in opinions and aspect in by_id and aspect not in opinions:
                tied.setdefault(aspect, []).append((by_id[opinion], cell(relation.get("type"))))
    used = {opinion.id for links in tied.values() for opinion, _ in links}
    linked = []
    for span in (span for span in mentions if span.id not in used):
        if _is_opinion_words(span) or _kinds(span) == [SENTENCE]:
            span = _implicit(span)
        tuples = []
        for words, kind in tied.get(span.id, ()):
            label = next(filter(is_polarity, (span.label, kind, words.label)), span.label)
            tuples.append(
                span._replace(
                    label=label,
                    opinions=(words.as_opinion_words(),),
                    categories=_chosen_categories(words) or span.categories,
                )
            )
        linked += merge_tuples(tuples) or [span]
    return linked


def _chosen_categories(span: Annotation) -> tuple[str, ...]:
    chosen = span.record.fields().get(CATEGORY) if span.record else None
    return tuple(filter(None, (cell(name).strip() for name in _list(chosen) or [chosen])))


def _kinds(span: Annotation) -> list[str]:
    """Return a span's labels in lower case, without its polarity and its chosen categories."""
    labels = [span.label, *span.categories[len(_chosen_categories(span)) :]]
    return [label.lower() for label in labels if label and not is_polarity(label)]


def _is_opinion_words(span: Annotation) -> bool:
    return any(OPINION in kind for kind in _kinds(span))


def _implicit(span: Annotation) -> Annotation:
    return span._replace(
        aspect="",
        start="",
        label="" if span.label.lower() in _kinds(span) else span.label,
        categories=_chosen_categories(span),
        opinions=(span.as_opinion_words(),) if _is_opinion_words(span) else (),
    )


def _annotations(task: Mapping[str, Any]) -> Any:
    """Return a task's annotations. One that is yet to be imported has only predictions."""
    return task.get("annotations", task.get("completions", [] if "predictions" in task else None))


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in _list(value) if isinstance(item, dict)]
