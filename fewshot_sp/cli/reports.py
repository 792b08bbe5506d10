"""Each command's result in words."""

import textwrap
from typing import Any

from fewshot_sp.config.schema import span_text
from fewshot_sp.runs.tables import as_plain

Result = dict[str, Any]


def data(result: Result) -> str:
    lines = [f"{result['dataset']}, from {result['layout']}"]
    for name, split in result["splits"].items():
        size = f", {split['resolution']}" if split["resolution"] else ""
        names = ", ".join(text or f"{id} (no name)" for id, text in split["names"].items())
        lines += ["", f"{name}: {split['classes']} classes, {split['images']:,} images{size}"]
        lines += textwrap.wrap(names, 100, initial_indent="  ", subsequent_indent="  ")
    return "\n".join(lines)


def training(result: Result) -> str:
    state = "finished" if result["finished"] else "stopped"
    accuracy = (
        "" if result["val_accuracy"] is None else f" ({result['val_accuracy']:.2f}% on validation classes)"
    )
    kept = f"Kept epoch {result['kept_epoch']}{accuracy} in {result['run']}."
    return f"{result['stage']} {state} after {result['steps']} steps on {result['dataset']}. {kept}"


def test(result: Result) -> str:
    details = [
        f"names: {result['names']}",
        f"{result['method'] if result['head'] == 'method' else result['head']} head"
        + f", {result['views']} views" * (result["views"] > 1),
        result["transductive"] and f"transductive ({result['transductive']})",
        result["imbalance"] and f"queries shared by Dirichlet({result['imbalance']:g})",
        result["outside_data"] and "the backbone saw outside data",
        result.get("stopped_early") and "training was stopped early",
        result.get("stale") and "the run's pre-training has changed since",
        result.get("may_be_selected_on_test") and "the checkpoint may have been selected on the test classes",
    ]
    return f"{_task(result)}: {_accuracy(result)}\n  {'; '.join(filter(None, details))}"


def demo(results: Result) -> str:
    labels = {"true": "true names", "none": "no names", "shuffled": "shuffled names"}
    return "\n".join(
        [
            _task(results["true"]),
            *(f"  {label:<15} {_accuracy(results[names])}" for names, label in labels.items()),
            "",
            "These images are synthetic. For real ones, CIFAR-FS takes 16 minutes on two cores with bf16:",
            "  fsp pretrain --config cifar-fs-cpu && fsp metatrain && fsp test",
        ]
    )


def tune(result: Result) -> str:
    spread = (
        ""
        if result["std"] is None
        else f" ± {result['std']:.2f} (deviation over {len(result['seeds'])} seeds)"
    )
    task = (
        f"{result['classes']} classes, {result['shots']} shots, {result['images']:,} {result['split']} images"
    )
    lines = [f"{result['dataset']}, {task}", f"  {result['method']}: {result['accuracy']:.2f}%{spread}"]
    if result["protocol"] == "base-to-new":
        halves = (
            "  the harmonic mean of {base_accuracy:.2f}% on base classes and {new_accuracy:.2f}% on new ones"
        )
        lines.append(halves.format(**result))
    if result["unpruned_accuracy"] is not None:
        lines.append(f"  the same prompts unpruned: {result['unpruned_accuracy']:.2f}%")
    return "\n".join([*lines, f"Kept in {result['folder']}"])


def predictions(result: Result) -> str:
    def answer(row: Result) -> str:
        if "error" in row:
            return f"unreadable ({row['error'].removeprefix(row['path'] + ': ')})"
        if row["label"] is None:
            return "none of these"
        return "  ".join(f"{best['label']} {best['probability']:.1%}" for best in row.get("top", [row]))

    rows = [[row["path"], answer(row)] for row in result["predictions"]]
    lines = [as_plain(rows) if rows else _saved_classifier(result["support"])]
    if suggestions := result.get("suggestions"):
        lines += ["", "Most worth labelling next:", *(f"  {row['path']}" for row in suggestions)]
    return "\n".join([*lines, *_support(result["support"])])


def _saved_classifier(support: Result | None) -> str:
    """With no image to label, saving is all that `predict` does."""
    counts = " Classes: {classes:,}; support images: {images:,}.".format(**support) if support else ""
    return f"Saved the classifier.{counts}"


def score(result: Result) -> str:
    summary = "{accuracy:.2f}% right of {images:,} images, with a mean probability of {mean_probability:.1%}"
    table = [["class", "right", "most often taken for"]]
    for label, accuracy in result["per_class"].items():
        counts = [*result["confusion"][label].items(), ("none of these", result["rejected"][label])]
        mistakes = sorted(
            (pair for pair in counts if pair[0] != label and pair[1]), key=lambda pair: -pair[1]
        )
        table.append(
            [label, f"{accuracy:.1f}%", ", ".join(f"{other} ({count})" for other, count in mistakes[:3])]
        )
    return "\n".join([summary.format(**result), "", as_plain(table), *_support(result["support"])])


def _support(support: Result | None) -> list[str]:
    if not support or support["leave_one_out_accuracy"] is None:
        return []
    summary = "\nLeave-one-out accuracy on the {images} support images: {leave_one_out_accuracy:.1f}%"
    doubt = "  {path} is labelled {label} but looks like {looks_like} ({probability:.0%})"
    more = support["suspect_count"] - len(support["suspects"])
    doubts = [doubt.format(**suspect) for suspect in support["suspects"]]
    return [summary.format(**support), *doubts, *[f"  and {more} more"] * bool(more)]


def cache(result: Result) -> str:
    rows = [
        [f"  {kind}", f"{held['entries']:,} entries", _size(held)] for kind, held in result["kinds"].items()
    ]
    verb = "Cleared" if result["cleared"] else "The cache holds"
    return f"{verb} {_size(result)} in {result['path']}\n{as_plain(rows)}"


def _size(held: Result) -> str:
    return f"{held['bytes'] / 1e6:,.1f} MB"


def saved(result: Result) -> str:
    return f"Saved {result['out']}"


def _task(result: Result) -> str:
    shape = (
        f"{span_text(result, 'ways')}-way {span_text(result, 'shots')}-shot, {result['episodes']:,} episodes"
    )
    return f"{result['dataset']}, {result['classes_scored']} classes, {shape}"


def _accuracy(result: Result) -> str:
    return f"{result['accuracy']:.2f}% ± {result['ci95']:.2f}"
