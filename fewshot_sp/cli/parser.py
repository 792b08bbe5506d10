"""The command line's options. One whose destination has a dot is shorthand for --set of that key."""

import argparse
import functools
import itertools
import re
from typing import Any, get_args

from episodes.errors import UserError
from episodes.settings import DatasetName
from episodes.sources import LAYOUTS
from fewshot_sp import __version__
from fewshot_sp.config.registries import BACKBONES, HEADS, METHODS, PHOTO_BACKBONE, TEXT_SOURCES
from fewshot_sp.config.schema import span_settings
from fewshot_sp.config.text import TUNING_METHODS

Parser = argparse.ArgumentParser

_LETTERS = {"ways": "N", "shots": "K", "queries": "Q"}


def build_parser() -> Parser:
    parser = Parser(prog="fsp", description="Few-shot image recognition with semantic prompts.")
    parser.add_argument("--version", action="version", version=f"fewshot-sp {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    command = functools.partial(_command, commands)

    demo = command("demo", "train and test on synthetic images, in a few minutes")
    demo.add_argument("--run", metavar="DIR", help="the run directory (default: runs/demo)")
    _overwrite(demo)

    data = command("data", "check, pack and summarise a dataset")
    _data(data)
    _episode_shape(data, "test")
    data.add_argument("--sheet", metavar="FILE", help="save a picture of one episode")

    _training(command("pretrain", "train a backbone to classify the base classes"))

    metatrain = command("metatrain", "train the semantic prompt, or another method, on episodes")
    _method(metatrain)
    _training(metatrain)
    _text(metatrain)
    _graph(metatrain)
    _episode_shape(metatrain, "metatrain")

    _test(command("test", "measure accuracy on episodes of unseen classes", seed="test.seed"))
    _tune(command("tune", "CPKP's own protocol: tune prompts on K shots of every class"))
    _compare(command("compare", "set runs side by side on identical episodes", seed="test.seed"))
    _predict(command("predict", "label images from class names and a few examples"))
    _score(command("score", "measure a classifier on labelled images"))
    _export(command("export", "write a classifier as one ONNX file"))
    _plot(commands.add_parser("plot", help="draw features, attention, curves, mistakes or knowledge"))
    cache = command("cache", "show what the cache holds, or empty it", has_settings=False)
    cache.add_argument("--clear", action="store_true", help="delete it all; it is made again when needed")
    return parser


def _command(commands: Any, name: str, summary: str, seed: str = "seed", has_settings: bool = True) -> Parser:
    parser = commands.add_parser(
        name, help=summary, description=summary, argument_default=argparse.SUPPRESS, allow_abbrev=False
    )
    _common(parser, seed, has_settings)
    return parser


def _common(parser: Parser, seed: str, has_settings: bool) -> None:
    group = parser.add_argument_group("everywhere")
    group.add_argument("--seed", dest=seed, type=int, metavar="N", help="the random seed (default: 0)")
    group.add_argument("--device", help="auto (default), cpu, mps, cuda or cuda:N")
    if has_settings:
        group.add_argument("--set", action="extend", nargs="+", metavar="KEY=VALUE", help="change a setting")
        about = "let a run, config or classifier use this code of yours"
        group.add_argument("--allow", action="append", metavar="package:Name", help=about)
    group.add_argument("--json", action="store_true", help="print the result as one JSON object")


def _overwrite(parser: Parser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="discard this stage and those after it")


def _data(parser: Parser) -> None:
    _config(parser)
    _images(parser)


def _config(parser: Parser) -> None:
    parser.add_argument(
        "--config", metavar="NAME|FILE", help="a recipe's name, such as cifar-fs-cpu, or YAML"
    )


def _images(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--dataset",
        dest="data.dataset",
        metavar="NAME",
        help=", ".join(get_args(DatasetName)),
    )
    add(
        "--data",
        dest="data.path",
        metavar="PATH",
        help="the images, as you have them; alone, your own classes",
    )
    add("--class-names", dest="data.class_names", metavar="FILE", help="a table of class, name, description")
    _layout(parser)


def _layout(parser: Parser) -> None:
    add = parser.add_argument_group("where the layout is unclear").add_argument
    add("--layout", dest="data.layout", metavar="NAME", help=LAYOUTS.choices)
    add("--label-column", dest="data.label_column", metavar="NAME", help="the table's column of labels")
    add("--class-level", dest="data.class_level", choices=["top", "leaf"], help="which folders are classes")


def _method(parser: Parser) -> None:
    parser.add_argument("--method", dest="metatrain.method", metavar="NAME", help=METHODS.choices)


def _run(parser: Parser) -> None:
    parser.add_argument("--run", metavar="DIR", help="the run directory (default: runs/default)")


def _model(parser: Parser) -> None:
    _run(parser)
    add = parser.add_argument
    add("--init", metavar="RUN|CHECKPOINT", help="take weights from another run or the authors' checkpoint")
    add("--backbone", dest="model.backbone", metavar="NAME", help=BACKBONES.choices)


def _text(parser: Parser) -> None:
    add = parser.add_argument
    add("--text-encoder", dest="text.encoder", metavar="NAME", help=TEXT_SOURCES.choices)
    add("--text-model", dest="text.model", metavar="ID|PATH", help="the encoder's hub id or local path")


class _Span(argparse.Action):
    """A number, or a range such as 5-20, which sets the least and the most."""

    def __call__(self, parser: Parser, namespace: Any, span: Any, option: str | None = None) -> None:
        section, name = self.dest.split(".")
        try:
            vars(namespace).update(span_settings(section, name, span))
        except UserError as error:
            parser.error(str(error))


class _Columns(argparse.Action):
    """Counts of shots. What follows them is a run."""

    def __call__(self, parser: Parser, namespace: Any, words: Any, option: str | None = None) -> None:
        count = 1 + len(list(itertools.takewhile(re.compile("[0-9-]+").fullmatch, words[1:])))
        vars(namespace).update(shots=words[:count], runs=[*getattr(namespace, "runs", []), *words[count:]])


def _size(parser: Parser, key: str, about: str, varies: bool = False) -> None:
    name = key.partition(".")[2]
    kind: dict[str, Any] = {"action": _Span} if varies else {"type": int}
    about += ", or a range such as 5-10" * varies
    parser.add_argument(f"--{name}", dest=key, metavar=_LETTERS[name], help=about, **kind)


def _episode_shape(parser: Parser, section: str) -> None:
    _size(parser, f"{section}.ways", "classes in an episode")
    _size(parser, f"{section}.shots", "support images a class", varies=section == "metatrain")
    _size(parser, f"{section}.queries", "queries a class")


def _training(parser: Parser) -> None:
    _data(parser)
    _model(parser)
    _overwrite(parser)
    _limits(parser)


def _limits(parser: Parser) -> None:
    add = parser.add_argument
    add("--max-steps", type=_positive, metavar="N", help="stop and save once N steps are done in all")
    add("--no-validate", dest="validate", action="store_false", help="choose nothing on validation data")


def _test(parser: Parser) -> None:
    _protocol(parser, varies=True)
    _config(parser)
    _model(parser)
    _method(parser)
    _text(parser)
    add = parser.add_argument
    add("--save", metavar="FILE.npz", help="keep the episodes, features and results for other code")
    add("--episodes-from", metavar="FILE.npz", help="use these episodes")
    add("--features-from", metavar="FILE.npz", help="use these features")


def _unseen_classes(parser: Parser, varies: bool = False) -> None:
    _images(parser)
    _size(parser, "test.ways", "classes in an episode", varies)
    add = parser.add_argument
    add("--split", dest="test.split", choices=["val", "test"], help="which classes (default: test)")
    add(
        "--names",
        dest="test.names",
        choices=["true", "none", "shuffled", "only"],
        help="the controls for text",
    )


def _protocol(parser: Parser, varies: bool = False, has_columns: bool = False) -> None:
    _unseen_classes(parser, varies)
    add = parser.add_argument
    if has_columns:
        add("--shots", nargs="+", action=_Columns, metavar="K", help="a column for each number or range")
    else:
        _size(parser, "test.shots", "support images a class", varies)
    _size(parser, "test.queries", "queries a class")
    add("--episodes", dest="test.episodes", type=int, metavar="E", help="how many (default: 2000)")
    add("--head", dest="test.head", metavar="NAME", help=HEADS.choices)
    add("--transductive", dest="test.transductive", choices=["tim", "pt-map"], help="label queries together")
    add("--imbalance", dest="test.imbalance", type=float, metavar="A", help="share queries by Dirichlet(A)")


def _graph(parser: Parser) -> None:
    about = "wordnet (default), a WordNet folder, or a file of triples"
    parser.add_argument("--graph", dest="knowledge.graph", metavar="NAME|PATH", help=about)


def _tune(parser: Parser) -> None:
    _data(parser)
    _graph(parser)
    _limits(parser)
    add = parser.add_argument
    add("--method", dest="tune.method", metavar="NAME", help=f"{', '.join(TUNING_METHODS)}, or any head")
    add("--protocol", dest="tune.protocol", choices=["few-shot", "base-to-new"], help="default: few-shot")
    add("--form", dest="tune.form", choices=["shr", "spe", "inductive"], help="of the prompt (default: shr)")
    add("--shots", dest="tune.shots", type=int, metavar="K", help="training images a class")
    add("--split", dest="tune.split", choices=["val", "test"], help="which images to score (default: test)")
    add("--backbone", dest="tune.backbone", metavar="ID|PATH", help="the image encoder (default: SigLIP 2)")
    add("--text-model", dest="text.model", metavar="ID|PATH", help="SigLIP, CLIP or a sentence encoder")
    add("--run", metavar="DIR", help="where results are kept (default: runs/tune)")


def _compare(parser: Parser) -> None:
    parser.add_argument(
        "runs", nargs="*", action="extend", metavar="RUN", help="runs, stages of runs, or saved results"
    )
    parser.add_argument("--format", choices=["table", "markdown", "latex", "csv"])
    _protocol(parser, varies=True, has_columns=True)


def _classifier(parser: Parser) -> None:
    add = parser.add_argument_group("the classifier").add_argument
    add("--support", metavar="DATA", help="labelled examples, in any layout that --data takes")
    add("--class-names", metavar="FILE", help="a list of classes, or a table of class, name, description")
    add("--names", choices=["true", "none"], help="whether the classes' names are used (default: true)")
    add("--run", metavar="DIR", help="use this run's network, prompts and head")
    add("--backbone", metavar="ID|PATH", help=f"or a pretrained backbone (default: {PHOTO_BACKBONE})")
    add("--head", metavar="NAME", help=HEADS.choices)
    add("--classifier", metavar="FILE", help="or one that was saved; --support and --class-names add to it")
    _layout(parser)


def _keep_known(parser: Parser) -> None:
    about = 'the share of known photos that "none of these" spares (default: 0.95)'
    parser.add_argument("--keep-known", type=float, metavar="SHARE", help=about)


def _answers(parser: Parser) -> None:
    _classifier(parser)
    parser.add_argument("--reject", action="store_true", help='allow the answer "none of these"')
    _keep_known(parser)
    parser.add_argument("--report", metavar="FILE.html", help="write one page that shows the answers")


def _predict(parser: Parser) -> None:
    _answers(parser)
    add = parser.add_argument
    add("images", nargs="*", metavar="IMAGE|DIR")
    add("--save", metavar="FILE", help="keep the classifier")
    add("--top", type=_positive, metavar="K", help="list the K likeliest classes")
    add("--out", metavar="FILE.csv", help="also write the predictions there")
    add("--suggest", type=_positive, metavar="N", help="name the N images most worth labelling next")
    add("--sort-into", metavar="DIR", help="copy each image into a folder for its label there")
    add("--link", action="store_true", help="with --sort-into, make symbolic links and no copies")


def _score(parser: Parser) -> None:
    _answers(parser)
    parser.add_argument("data", metavar="LABELLED_DATA", help="in any layout that --data takes")


def _export(parser: Parser) -> None:
    _classifier(parser)
    _keep_known(parser)
    parser.add_argument("--out", required=True, metavar="FILE.onnx")


def _plot(parser: Parser) -> None:
    kinds = parser.add_subparsers(dest="kind", required=True, metavar="KIND")

    def kind(name: str, summary: str, has_settings: bool = True) -> Parser:
        sub = _command(kinds, name, summary, "test.seed" if has_settings else "seed", has_settings)
        _run(sub)
        sub.add_argument("--out", metavar="FILE", help=f"PNG, SVG or PDF (default: {name}.png)")
        return sub

    _unseen_classes(kind("tsne", "where plain and prompted support images fall among the queries"))

    attention = kind("attention", "what the network attends to in an image, under each class's name")
    _images(attention)
    add = attention.add_argument
    add("images", nargs="*", metavar="IMAGE", help="your own (default: some of unseen classes)")
    add("--class", dest="names", action="append", metavar="NAME", help="a name to prompt with; repeat it")
    add(
        "--map",
        choices=["attention", "emphasis"],
        help="attention weights (default), or the prompt's Grad-CAM",
    )

    curves = kind("curves", "loss and validation accuracy, epoch by epoch", has_settings=False)
    curves.add_argument("--against", metavar="DIR", help="another run, to draw on the same axes")

    _protocol(kind("confusion", "which classes a test takes for which"))

    episode = kind("episode", "one episode of a test, with its mistakes")
    _protocol(episode)
    episode.add_argument("--number", type=_positive, metavar="N", help="which episode (default: 1)")

    add = kind(
        "knowledge", "what CPKP learnt, in a run or a result folder of `fsp tune`", has_settings=False
    ).add_argument
    add("--against", metavar="DIR", help="another, whose feature correlation is drawn beside this one's")
    add("--class", dest="image_class", metavar="NAME", help="whose subgraph to draw")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)
