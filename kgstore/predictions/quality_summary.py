"""A model's held-out quality in plain words, for the command line and the page of a run."""

from collections.abc import Iterator

from kgstore.completion.spec import Settings


def describe_quality(quality: Settings, is_calibrated: bool) -> list[str]:
    """Return sentences about `quality`, a `Fitted.quality`: its accuracy beside a baseline, caveats and notes."""
    sentences = list(_iter_sentences(quality))
    if not is_calibrated:
        sentences.append("The confidences are uncalibrated: there are too few facts to check them against.")
    if drift := quality.get("drift"):
        sentences.append(
            f"Drift: {drift['description']}. The held-out accuracy may not hold for the open questions, "
            "so their confidences are lowered."
        )
    return sentences


def _iter_sentences(quality: Settings) -> Iterator[str]:
    if "hits@1" in quality:
        baseline = quality.get("baseline")
        comparison = f", against {baseline['accuracy']:.0%} for {baseline['description']}" if baseline else ""
        yield (
            f"On {quality['held_out']:,} held-out facts, the first prediction was correct for "
            f"{quality['hits@1']:.0%}{comparison}."
        )
    elif "mae" in quality:
        yield (
            f"On {quality['held_out']:,} held-out values, the mean absolute error was {_format_error(quality['mae'])}, "
            f"against {_format_error(quality['baseline_mae'])} for always answering the median. "
            f"The intervals contained {quality['coverage']:.0%} of them."
        )
    for name, part_quality in quality.get("parts", {}).items():
        yield from (f"{name}: {sentence}" for sentence in _iter_sentences(part_quality))
    yield from quality.get("about", ())


def _format_error(error: float) -> str:
    return f"{error:,.0f}" if error >= 100 else f"{error:.3g}"
