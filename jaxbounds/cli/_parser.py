"""The commands and their flags. Nothing here imports JAX, so `--help` answers at once."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import jaxbounds

VOTE_BOUNDS = (
    "tandem",
    "first-order",
    "disagreement",
    "cantelli",
    "cantelli-split-kl",
    "cantelli-unexpected-bernstein",
    "c-bound-tandem",
    "c-bound-disagreement",
)
_POLICIES = (
    "such as ucb1, kl-ucb, moss, thompson, exp3, tsallis-inf, epsilon-greedy or uniform, "
    "with any parameters as in ucb1:c=1"
)


class UsageError(Exception):
    """The command line itself is wrong."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(**settings, allow_abbrev=False, formatter_class=formatter)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


class _Range(argparse.Action):
    def __call__(self, parser: Any, options: Any, limits: Any, flag: str | None = None) -> None:
        if not 0 < limits[1] - limits[0] < math.inf:
            raise ValueError("--range must have LOW below HIGH, but is {:g} {:g}".format(*limits))
        options.range = tuple(limits)


def make_parser() -> argparse.ArgumentParser:
    """Returns that of the whole command."""
    parser = _Parser(
        prog="jaxbounds",
        description="Guarantees that still hold after you have chosen on the data.",
        epilog="example:\n  jaxbounds certify results.csv",
    )
    parser.add_argument("--version", action="version", version=f"jaxbounds {jaxbounds.__version__}")
    parser.set_defaults(files=[], output=None, state=None)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for add, example in (
        (_certify, "certify accuracy.xlsx --scores --plot bounds.png"),
        (_rank, "rank results.jsonl --scores --model model --id task --plot ranks.png"),
        (_threshold, "threshold answers.csv --confidence top_prob --columns wrong --risk 0.05"),
        (_judge, "judge graded.csv --judge llm_grade --label true_grade"),
        (_vote, "vote predictions.csv --label truth --output weights.csv"),
        (_simulate, "simulate --policies ucb1 thompson --rewards 0.5 0.4 --plot regret.png"),
        (_ab, "ab visits.csv --arm variant --reward converted --control old"),
        (_evaluate, "evaluate log.csv --action item --reward click --target-arm 7"),
        (_replay, "replay clicks.txt.gz --uniform --policies ucb1 exp3 --method rejection"),
        (_demo, "demo --plot demo.png"),
    ):
        name, summary = example.split()[0], add.__doc__
        command = commands.add_parser(
            name, help=summary, description=summary, epilog=f"example:\n  jaxbounds {example}"
        )
        add(command)
        group = command.add_argument_group("output")
        group.add_argument("--json", action="store_true", help="print JSON and nothing else")
        group.add_argument("--plot", type=Path, metavar="FILE", help="save a .png, .svg or .pdf")
        if add is not _demo:
            group.add_argument("--output", type=Path, metavar="FILE", help="save the table as CSV")
    return parser


def _certify(parser: argparse.ArgumentParser) -> None:
    """Bound every model's true loss, from a row for each example and a column for each model."""
    _add_results(parser, "the models")
    parser.add_argument(
        "--method",
        choices=("gaffke", "kl", "binomial", "empirical-bernstein", "betting"),
        default="gaffke",
        help="the inequality for each model; choose it before you see the data (default: gaffke)",
    )
    _add_delta(parser)
    _add_file(parser, several=True)


def _rank(parser: argparse.ArgumentParser) -> None:
    """Rank models, with an interval for each, the ranks that it may hold and whom it beats."""
    _add_results(parser, "the models")
    _add_delta(parser)
    _add_file(parser, several=True)


def _threshold(parser: argparse.ArgumentParser) -> None:
    """Find the most permissive threshold whose error among accepted predictions is certified."""
    parser.add_argument("--risk", required=True, type=_finite, help="the most mean loss to allow")
    parser.add_argument(
        "--confidence",
        metavar="COLUMN",
        help="accept a row if this is high; without it, each column of losses is one threshold",
    )
    _add_results(parser, "the loss, or one for each threshold from the safest on", ("worst",))
    _add_delta(parser)
    _add_file(parser)


def _judge(parser: argparse.ArgumentParser) -> None:
    """Bound a true score, from a cheap judge's score on every row and true labels on a few."""
    parser.add_argument("--judge", required=True, metavar="COLUMN", help="the judge's scores")
    parser.add_argument(
        "--label", required=True, metavar="COLUMN", help="the true scores, empty where unknown"
    )
    parser.add_argument(
        "--weight",
        type=_number("from 0 to 1", lambda x: 0 <= x <= 1),
        default=0.7,
        help="how far to trust the judge; choose it before you see the labels (default: 0.7)",
    )
    parser.set_defaults(model=None, missing="unlabelled", scores=True)
    _add_range(parser, "score")
    _add_id(parser)
    _add_delta(parser)
    _add_seed(parser)
    _add_file(parser)


def _vote(parser: argparse.ArgumentParser) -> None:
    """Weight a majority vote and bound its error, from predictions on held-out examples."""
    parser.add_argument("--label", required=True, metavar="COLUMN", help="the true classes")
    _add_columns(parser, "the voters", ("worst",))
    parser.add_argument(
        "--bound",
        choices=VOTE_BOUNDS,
        metavar="NAME",
        help=f"minimise one of {', '.join(VOTE_BOUNDS)}, chosen before you see the data "
        "(default: test the plain vote, the single voters and a reweighted vote)",
    )
    text = "how to match the voters' several rows for one ID (default: by a column such as trial)"
    parser.add_argument("--match-repeats", choices=("order", "random"), help=text)
    parser.add_argument(
        "--num-classes", type=_count, metavar="K", help="if some class may not appear in the file"
    )
    _add_delta(parser)
    _add_file(parser, several=True)


def _simulate(parser: argparse.ArgumentParser) -> None:
    """Play bandit policies on arms that pay 0 or 1, and report their regret."""
    _add_policies(parser, "ucb1 thompson exp3")
    arms = parser.add_mutually_exclusive_group(required=True)
    mean = _number("a mean from 0 to 1, with spaces between the arms", lambda x: 0 <= x <= 1)
    arms.add_argument("--rewards", nargs="+", type=mean, metavar="MEAN", help="each arm's mean")
    arms.add_argument("--losses", nargs="+", type=mean, metavar="MEAN", help="or its mean loss")
    parser.add_argument(
        "--horizon", type=_count, default=10_000, metavar="N", help="rounds (default: 10000)"
    )
    _add_runs(parser, 100)


def _ab(parser: argparse.ArgumentParser) -> None:
    """Compare two arms, from outcomes in time order. Run it as often as you like as they grow."""
    group = parser.add_argument_group("the outcomes (without a header: arm, outcome)")
    text = "default: arm, action, variant or group"
    group.add_argument("--arm", metavar="COLUMN", help=text)
    _add_outcomes(group, "reward, click or converted")
    _add_range(parser, "reward or cost")
    text = "the arm to compare the other with (default: control, or the first when sorted)"
    parser.add_argument("--control", metavar="ARM", help=text)
    group = parser.add_argument_group("the plan, to be fixed before the first look")
    _add_delta(group)
    text = "the number of pairs near which it is tightest (default: 10000)"
    group.add_argument("--planned-pairs", type=_count, default=10_000, metavar="N", help=text)
    size = _number("a finite number of at least 0", lambda x: 0 <= x < math.inf)
    text = "a difference that is too small to matter (default: 0)"
    group.add_argument("--epsilon", type=size, default=0.0, help=text)
    split = parser.add_mutually_exclusive_group()
    text = "the split between the control and the other, such as 9 1 (default: the state's, or 1 1)"
    split.add_argument("--ratio", nargs=2, type=_count, metavar="N", help=text)
    text = "the split is unknown or changes: do not test the arms' sizes for lost rows"
    split.add_argument("--no-ratio", action="store_const", const=(), dest="ratio", help=text)
    ids = parser.add_mutually_exclusive_group()
    text = "names each row's unit, which must not repeat (default: such as user_id)"
    ids.add_argument("--id", metavar="COLUMN", help=text)
    text = "no column does: each row is a separate unit"
    ids.add_argument("--no-id", action="store_const", const="", dest="id", help=text)
    text = "add the new rows to the test in this .npz file, or start one there"
    parser.add_argument("--state", type=Path, metavar="FILE", help=text)
    _add_file(parser)


def _evaluate(parser: argparse.ArgumentParser) -> None:
    """Bound the mean reward of a fixed policy, from a log of actions and rewards in time order."""
    group = parser.add_argument_group("the policy to evaluate (default: uniform over the arms)")
    target = group.add_mutually_exclusive_group()
    target.add_argument("--target-arm", metavar="ARM", help="always play this arm")
    target.add_argument(
        "--target-probs",
        nargs="+",
        type=_number("a probability", lambda x: 0 <= x <= 1),
        metavar="P",
        help="a probability for each arm, in sorted order",
    )
    target.add_argument(
        "--target-column", metavar="COLUMN", help="its probability of each logged action"
    )
    text = "bound its gain over the logging policy instead, and say whether to ship it"
    parser.add_argument("--gain", action="store_true", help=text)
    text = "the logging policy was fixed: this is tighter, and the order of the rows is then free"
    parser.add_argument("--iid", action="store_true", help=text)
    text = "the most times that the policy's chance of an arm could ever be the logger's"
    parser.add_argument("--max-weight", type=_weight, metavar="W", help=text)
    _add_delta(parser)
    _add_log(parser)


def _replay(parser: argparse.ArgumentParser) -> None:
    """Let bandit policies learn from a log of actions and rewards, and report what they earn."""
    _add_policies(parser, "weighted-ucb1 weighted-exp3 uniform, or for rejection ucb1 exp3 uniform")
    parser.add_argument(
        "--method",
        choices=("importance-weighted", "rejection"),
        default="importance-weighted",
        help="rejection needs a uniform log (default: importance-weighted)",
    )
    _add_runs(parser, 10)
    _add_log(parser)


def _demo(parser: argparse.ArgumentParser) -> None:
    """Certify classifiers of handwritten digits, then simulate three bandit policies."""
    _add_delta(parser)
    _add_runs(parser, 10_000)


def _add_results(
    parser: argparse.ArgumentParser, kind: str, if_missing: tuple[str, ...] = ("skip", "worst")
) -> None:
    direction = parser.add_mutually_exclusive_group()
    direction.add_argument(
        "--scores", action="store_true", default=None, help="higher is better, as for accuracy"
    )
    direction.add_argument(
        "--losses",
        action="store_false",
        dest="scores",
        default=None,
        help="lower is better (default)",
    )
    _add_range(parser, "value")
    _add_columns(parser, kind, if_missing)


def _add_columns(parser: argparse.ArgumentParser, kind: str, if_missing: tuple[str, ...]) -> None:
    text = f"{kind}, by name, dotted path or number from 1 (default: all but IDs and free text)"
    parser.add_argument("--columns", nargs="+", metavar="COLUMN", help=text)
    text = "names each row's model, in long form (default: a column named model)"
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--model", metavar="COLUMN", help=text)
    text = "no column does, whatever its name"
    group.add_argument("--no-model", action="store_const", const="", dest="model", help=text)
    _add_id(parser)
    text = "skip gives each model its own n, and " * ("skip" in if_missing)
    text += "worst counts a missing result as the worst (default: error)"
    parser.add_argument("--missing", choices=("error", *if_missing), default="error", help=text)


def _add_id(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    text = "names each row's example, or several do, as in task,id; rows that share one are "
    text += "averaged (default: such as doc_id)"
    group.add_argument("--id", metavar="COLUMN", help=text)
    text = "no column does: each row is an example of its own"
    group.add_argument("--no-id", action="store_const", const="", dest="id", help=text)


def _add_range(parser: argparse.ArgumentParser, kind: str) -> None:
    parser.add_argument(
        "--range",
        nargs=2,
        type=_finite,
        action=_Range,
        default=(0.0, 1.0),
        metavar=("LOW", "HIGH"),
        help=f"what a {kind} could be, and not just what was seen (default: 0 1)",
    )


def _add_delta(parser: Any) -> None:
    level = _number("strictly between 0 and 1", lambda x: 0 < x < 1)
    text = "the chance that any bound shown is false (default: 0.05)"
    parser.add_argument("--delta", type=level, default=0.05, help=text)


def _add_policies(parser: argparse.ArgumentParser, default: str) -> None:
    text = f"{_POLICIES} (default: {default})"
    parser.add_argument("--policies", nargs="+", metavar="POLICY", help=text)


def _add_runs(parser: argparse.ArgumentParser, default: int) -> None:
    text = f"of each policy (default: {default})"
    parser.add_argument("--runs", type=_count, default=default, metavar="N", help=text)
    _add_seed(parser)


def _add_seed(parser: argparse.ArgumentParser) -> None:
    seed = _number("a whole number from 0 to 2^32 - 1", lambda x: 0 <= x < 2**32, whole=True)
    parser.add_argument("--seed", type=seed, default=0, help="for the random draws (default: 0)")


def _add_log(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the log (without a header: action, reward, propensity)")
    group.add_argument("--action", metavar="COLUMN", help="default: action, arm or item_id")
    _add_outcomes(group, "reward or click")
    _add_range(parser, "reward or cost")
    chances = group.add_mutually_exclusive_group()
    chances.add_argument(
        "--propensity",
        metavar="COLUMN",
        help="the chance that the logged action had; default: propensity, pscore or probability",
    )
    chances.add_argument("--uniform", action="store_true", help="every arm had the same chance")
    group.add_argument(
        "--propensity-error",
        type=_number("a probability", lambda x: 0 <= x <= 1),
        metavar="E",
        help="the maximum error of a propensity, 0 if exact; default: half of the last digit",
    )
    group.add_argument("--num-arms", type=_count, metavar="K", help="if some arm has no row")
    group.add_argument("--cap", type=_weight, help="a limit for the importance weights")
    _add_file(parser)


def _add_outcomes(group: Any, usual: str) -> None:
    outcomes = group.add_mutually_exclusive_group()
    outcomes.add_argument("--reward", metavar="COLUMN", help=f"default: {usual}")
    outcomes.add_argument("--cost", metavar="COLUMN", help="if lower is better; default: cost")


def _add_file(parser: argparse.ArgumentParser, several: bool = False) -> None:
    text = "delimited text, JSON, JSON Lines, xlsx, Parquet or .npy, compressed or not"
    text += "; - for standard input" + "; several files are several models" * several
    parser.add_argument("files", nargs="+" if several else 1, metavar="FILE", help=text)
    group = parser.add_argument_group("reading the file (each is found by itself where it can be)")
    group.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether a row names the columns"
    )
    group.add_argument("--delimiter", choices=("comma", "semicolon", "tab", "bar", "space"))
    group.add_argument("--decimal", choices=("point", "comma"), help="the decimal mark")
    group.add_argument("--sheet", metavar="NAME", help="of a workbook")
    group.add_argument(
        "--max-size",
        type=_number("a positive number", lambda x: 0 < x < math.inf),
        default=4.0,
        metavar="GB",
        help="the most to read, decompressed, or at 8 bytes a cell (default: 4)",
    )


def _number(allowed: str, holds: Callable[[float], bool], whole: bool = False) -> Any:
    def read(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not holds(value) or (whole and value % 1):
            raise argparse.ArgumentTypeError(f"must be {allowed}, but is {text!r}")
        return int(value) if whole else value

    return read


_finite = _number("a finite number", math.isfinite)
_weight = _number("at least 1", lambda x: 1 <= x < math.inf)
_count = _number("a whole number of at least 1", lambda x: 1 <= x < math.inf, whole=True)
