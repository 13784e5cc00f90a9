"""Arguments in, exit status out. torch is imported only once a command needs it."""

import argparse
import errno
import gc
import importlib
import sys
from typing import Any, NoReturn

from bnnrun import __version__
from bnnrun.console import discard, show_messages
from bnnrun.errors import RunFailed, UsageError
from bnnrun.training.signals import sigterm_interrupts

LATEST = " (default: the latest under experiments/)"
LABELLED = "a table, a folder of class folders, or .npz"
EXAMPLES = """examples:
  bnnrun train                             BGD on y = x³: offline, a few seconds
  bnnrun train method=ibnn dataset=digits  real images, offline
  bnnrun train method=ibnn model=vgg16     the published CIFAR-10 recipe
  bnnrun train dataset=table dataset.path=houses.csv dataset.target=price
  bnnrun train dataset=images dataset.path=photos
  bnnrun predict RUN new_houses.csv -o predictions.csv --level 0.8 0.95
  bnnrun test RUN --data january.csv       score new labelled rows, and check for drift
  bnnrun update RUN january.csv            a new run that has learned them too
  bnnrun test -n 5                         the latest run, 5 draws a component
  bnnrun ood --against svhn
  bnnrun train -m method=bgd,ibnn,sgd dataset=digits seed=1,2,3 out=sweep
  bnnrun ood sweep && bnnrun report sweep

`bnnrun COMMAND --help` lists a command's options."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See: {self.prog} --help")


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def shares(text: str) -> list[float]:
    return [float(own) for own in text.split(",")]


def build_parser() -> Parser:
    parser = Parser(
        prog="bnnrun",
        description="Train Bayesian neural networks, test them, and check them out of distribution.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"bnnrun {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def add(name: str, purpose: str) -> Parser:
        return commands.add_parser(name, help=purpose, description=purpose)

    def on_a_run(command: Parser, optional: bool = True) -> Parser:
        command.add_argument(
            "run", nargs="?" if optional else None, metavar="RUN", help=f"a run folder{LATEST * optional}"
        )
        return opening(command)

    def opening(command: Parser) -> Parser:
        command.add_argument("--device", default="auto", help="such as cpu or cuda:1 (default: CUDA, else the CPU)")
        command.add_argument("--trust-code", action="store_true", help="let a run execute its custom model or method")
        return command

    def predicting(command: Parser) -> Parser:
        command.add_argument("-n", type=count, help="draws per mixture component (default: as after training)")
        command.add_argument("-b", "--batch-size", type=count, metavar="BATCH", help="rows in a forward pass")
        return command

    def on_test_set(command: Parser) -> Parser:
        command.add_argument("--limit", type=count, metavar="N", help="use a fixed sample of N examples")
        command.add_argument("runs", nargs="*", metavar="RUN", help=f"run folders, or folders of them{LATEST}")
        command.add_argument("--again", action="store_true", help="of several runs, also those that were measured")
        return predicting(opening(command))

    def reading(command: Parser) -> Parser:
        command.add_argument("--sheet", help="of a workbook (default: the visible one that has the run's columns)")
        command.add_argument("--encoding", help="of a text table (default: as in training)")
        command.add_argument("--decimal", choices=["point", "comma"], help="where a table leaves it open")
        command.add_argument("--date-order", choices=["dmy", "mdy"], help="where a table leaves it open")
        return command

    def on_labelled(command: Parser) -> None:
        command.add_argument("--data", metavar="FILE_OR_FOLDER", help=f"new labelled data: {LABELLED}")
        reading(command)

    def with_columns(command: Parser) -> Parser:
        several: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "SHARE"}
        command.add_argument("--level", type=float, **several, help="of intervals or sets (default: 0.95)")
        command.add_argument("--quantiles", type=shares, **several, default=[], help="such as 0.1,0.5,0.9")
        command.add_argument(
            "--threshold", type=float, metavar="P", help="of two classes: where the positive one begins"
        )
        return command

    add("train", "train a run, or a sweep with -m; takes KEY=VALUE settings")
    resume = on_a_run(add("resume", "go on with an unfinished run"))
    resume.add_argument("--processes", type=count, metavar="N", help="local ranks (default: as it was started)")
    on_labelled(on_test_set(add("test", "measure a run on its test set, or on new labelled data")))
    ood = on_test_set(add("ood", "measure a run under noise and against other data"))
    ood.add_argument(
        "--against", nargs="+", action="extend", default=[], metavar="DATASET_OR_PATH", help="foreign data"
    )
    ood.add_argument("--corruptions", action="store_true", help="also blur, JPEG and seven more, at five severities")
    predict = predicting(on_a_run(add("predict", "predict with uncertainty for new inputs"), optional=False))
    predict.add_argument("input", metavar="INPUT", help="a table, an image, a folder of images, or .npz or .npy")
    predict.add_argument("-o", "--output", metavar="OUT.csv", help="where to write (default: standard output)")
    predict.add_argument("--bf16", action="store_true", help="where the run trained in it: faster, with fewer digits")
    reading(with_columns(predict))
    explain = add("explain", "which columns matter and how, and where the intervals or sets hold")
    on_labelled(predicting(on_a_run(explain)))
    update = on_a_run(add("update", "make a new run that goes on from this one, with new labelled data"), False)
    update.add_argument("data", metavar="NEW_DATA", help=LABELLED)
    update.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="such as name=NAME or trainer.epochs=5")
    reading(update)
    export = on_a_run(add("export", "write a run as one ONNX file, which needs neither torch nor bnnrun"), False)
    export.add_argument("-o", "--output", metavar="MODEL.onnx", required=True, help="where to write")
    export.add_argument("-n", type=count, help="draws per mixture component (default: as after training)")
    with_columns(export)
    on_test_set(add("prune", "measure a run as more and more of its weights are set to zero"))
    report = add("report", "compare runs, or describe one: a table, CSV, LaTeX and an HTML page")
    report.add_argument("paths", nargs="*", metavar="PATH", help="folders to search (default: experiments)")
    report.add_argument("-o", "--output", metavar="DIR", help="where to write (default: experiments/report)")
    report.add_argument(
        "--columns", nargs="+", default=[], metavar="FIGURE", help="of the tables, such as accuracy,nll"
    )
    return parser


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    try:
        with sigterm_interrupts():
            status = _dispatch(arguments)
        sys.stdout.flush()
        return status
    except (UsageError, RunFailed) as error:
        print(f"bnnrun: {'error' if isinstance(error, UsageError) else 'failed'}: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `bnnrun predict ... | head`; every other command prints once its work is done
        discard(sys.stdout)
        return int(arguments[:1] == ["predict"])
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        print(f"bnnrun: failed: the output could not be written: {error.strerror}.", file=sys.stderr)
        discard(sys.stdout)
        return 1


def program() -> NoReturn:
    """The imports make a million lasting objects. Walking them again and again, and at the exit, takes a second."""
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    sys.exit(status)


def _dispatch(arguments: list[str]) -> int:
    if arguments[:1] == ["train"]:  # Hydra reads the rest
        from bnnrun.commands.train import run

        return run(arguments[1:])
    parser = build_parser()
    options, unread = parser.parse_known_args(arguments)
    if options.command == "update":  # argparse takes no more settings once it has met an option
        options.settings += unread
    elif unread:
        parser.error(f"unrecognized arguments: {' '.join(unread)}")
    if options.command is None:
        parser.print_help()
        return 0
    show_messages()
    command = importlib.import_module(f"bnnrun.commands.{options.command}")
    if hasattr(options, "device"):
        from bnnrun.devices import keep_freed_memory

        keep_freed_memory()
    command.run(options)
    return 0
