"""evaluate, tune and report: measure the filter on labelled mail, leaving the live model alone."""

import argparse
import json
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from mailnb.cli.labelled import add_labelled_mail, labelled_mail, mixed
from mailnb.cli.options import Commands, at_least
from mailnb.cli.progress import progress
from mailnb.config import Settings
from mailnb.config.model import ModelSettings
from mailnb.errors import ConfigError, SourceError
from mailnb.text import printable

if TYPE_CHECKING:
    from mailnb.evaluation.corpus import Example
    from mailnb.evaluation.summary import Summary
    from mailnb.evaluation.trials import Judged, Trial

# With --feedback moves, a site starts from the mail it has: this many, or a fifth of a small set.
_FIRST_IMPORT = 1000


def register(commands: Commands) -> None:
    parser = commands.add("evaluate", evaluate, "measure errors on labelled mail")
    _add_mail_and_model(parser)
    _add_method(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")

    parser = commands.add("tune", tune, "choose alpha and the thresholds by cross-validation")
    _add_mail_and_model(parser)
    parser.add_argument("--folds", type=at_least(2), default=5, metavar="K", help="default: 5")

    parser = commands.add(
        "report", report, "write an HTML report on labelled mail or, with none, on live mail"
    )
    _add_mail_and_model(parser)
    _add_method(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        default="mailnb-report.html",
        help="default: %(default)s; - for standard output",
    )


def evaluate(args: argparse.Namespace, settings: Settings) -> int:
    examples, trial = _prepare(args, settings)
    summary = _summary(args, settings, examples, trial, _run(trial, examples, settings))
    if args.json:
        print(json.dumps(summary.data()))
    else:
        print(summary.heading(), *summary.tables(), sep="\n\n")
    return 0


def tune(args: argparse.Namespace, settings: Settings) -> int:
    from mailnb.evaluation import tuning
    from mailnb.evaluation.trials import CrossValidation

    print(tuning.tune(_read(args, settings), settings, CrossValidation(args.folds), _run).toml())
    return 0


def report(args: argparse.Namespace, settings: Settings) -> int:
    from mailnb.evaluation.saving import check_destination, save

    path = None if args.output == "-" else Path(args.output)
    if path:
        check_destination(path)
    html = _evaluation_page(args, settings) if _asks_for_trial(args) else _history_page(settings)
    if path:
        save(path, html)
        print(f"Wrote {printable(str(path))}")
    else:
        sys.stdout.buffer.write(html.encode())
    return 0


def _asks_for_trial(args: argparse.Namespace) -> bool:
    """A trial's flags count even with no mail, which is then an error and not another report."""
    flags = "ham", "spam", "index", "model.kind", "folds", "order", "feedback", "warm_up"
    return args.quick or any(getattr(args, flag) is not None for flag in flags)


def _evaluation_page(args: argparse.Namespace, settings: Settings) -> str:
    from mailnb.evaluation.metrics import Results
    from mailnb.evaluation.mistakes import WorstMistakes
    from mailnb.evaluation.report import evaluation_page
    from mailnb.evaluation.trials import Replay

    examples, trial = _prepare(args, settings)
    worst = WorstMistakes()
    steps = worst.collecting(_run(trial, examples, settings))
    summary = _summary(args, settings, examples, trial, steps)
    replayed = Results.of(_run(Replay(), examples, settings)) if args.folds else summary.results
    return evaluation_page(summary, replayed, worst)


def _history_page(settings: Settings) -> str:
    from mailnb.evaluation.history import history_page
    from mailnb.filter import Filter

    with Filter.open(settings.database, settings, follow=False, create=False) as model:
        return history_page(model.status())


def _prepare(args: argparse.Namespace, settings: Settings) -> "tuple[list[Example], Trial]":
    from mailnb.evaluation.corpus import in_date_order
    from mailnb.evaluation.trials import CrossValidation, Replay

    if args.folds and (args.feedback == "moves" or args.warm_up):
        raise ConfigError("--feedback and --warm-up belong to a replay. Drop them, or --folds.")
    examples = _read(args, settings)
    if args.order != "given":
        examples = in_date_order(examples)
    if args.folds:
        return examples, CrossValidation(args.folds)
    usual = min(_FIRST_IMPORT, len(examples) // 5) if args.feedback == "moves" else 0
    warm_up = usual if args.warm_up is None else args.warm_up
    return examples, Replay(args.feedback or "full", warm_up)


def _read(args: argparse.Namespace, settings: Settings) -> "list[Example]":
    from mailnb.cli.reading import Reading
    from mailnb.evaluation.corpus import Example, distinct, require_both, study
    from mailnb.plugin.runner import Plugins

    if not (streams := labelled_mail(args)):
        raise SourceError("No mail was given. Use --ham PATH and --spam PATH, or --index FILE.")
    reading = Reading(Plugins(settings.plugins))
    studied = reading.each(partial(study, reading.plugins), mixed(streams), "reading")
    read = [Example(label, item, *found) for (label, item), found in studied]
    reading.finish()
    examples = distinct(read)
    if repeats := len(read) - len(examples):
        print(f"mailnb: skipped {repeats:,} that repeat another message.", file=sys.stderr)
    require_both(examples, 1, "An evaluation")
    return examples


def _run(
    trial: "Trial", examples: "Sequence[Example]", settings: Settings, label: str = "testing"
) -> "Iterable[Judged]":
    return progress(trial.run(examples, settings), total=trial.tests(examples), label=label)


def _summary(
    args: argparse.Namespace,
    settings: Settings,
    examples: "list[Example]",
    trial: "Trial",
    steps: "Iterable[Judged]",
) -> "Summary":
    from mailnb.evaluation.metrics import Results
    from mailnb.evaluation.summary import Summary, without_each_plugin

    results = Results.of(steps)
    without = {} if args.quick else without_each_plugin(examples, settings, trial, _run)
    return Summary(trial, settings.model, results, without)


def _add_mail_and_model(parser: argparse.ArgumentParser) -> None:
    add_labelled_mail(parser)
    parser.add_argument(
        "--model",
        dest="model.kind",
        choices=get_args(ModelSettings.__annotations__["kind"]),
        help="the kind of model, instead of the configured one",
    )


def _add_method(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--folds", type=at_least(2), metavar="K", help="cross-validate instead of replaying"
    )
    parser.add_argument("--order", choices=["date", "given"], help="of the replay (default: date)")
    parser.add_argument(
        "--feedback",
        choices=["full", "moves"],
        help="teach every label at once (the default), or as late and partly as users do",
    )
    parser.add_argument(
        "--warm-up", type=at_least(0), metavar="N", help="teach the first N without testing them"
    )
    parser.add_argument(
        "--quick", action="store_true", help="skip the run without each plugin in turn"
    )
