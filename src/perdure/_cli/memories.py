"""The commands for memories: remember, feedback, relate and approve."""

import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace

import perdure
from perdure._base import limits, trust
from perdure._base.serialization import to_json
from perdure._cli import options, output
from perdure._store import Store

_ID = "a memory's id, or a prefix of it"


def remember_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT", help="what to remember, or - to read it from standard input")
    parser.add_argument("--tag", action="append", metavar="T", help="a tag; may be repeated")
    parser.add_argument("--title", metavar="TEXT", help="a name for it, which lists and hits show")
    parser.add_argument("--metadata", metavar="JSON", help="""for --where, like '{"year": 2024}'""")
    parser.add_argument("--id", metavar="ID", help="the id to save it under; an existing memory is revised")
    options.add_collection(parser, "the collection to keep it in")
    parser.add_argument("--type", metavar="T", help=f"{', '.join(trust.TYPES)} (default: fact)")
    parser.add_argument("--importance", type=float, metavar="X", help="from 0 to 1 (default: 0.5)")
    parser.add_argument(
        "--project", metavar="PROJECT", help="for this project only, like . (default: global)"
    )
    parser.add_argument("--supersedes", action="append", metavar="ID", help="a memory that it replaces")
    parser.add_argument("--golden", action="store_true", help="a rule that every session starts with")
    parser.add_argument("--private", action="store_true", help="keep it from your team")
    parser.epilog = """\
examples:
  perdure remember "Deploys wait for the nightly backup." --tag ops
  perdure remember "We use pnpm, not npm." --type decision --project ."""


def remember_command(arguments: Namespace) -> None:
    text = _read_stdin() if arguments.text == "-" else arguments.text
    opposed: dict[str, str | None] = {}
    with Store(arguments.store) as store:
        memory = store.remember(
            text,
            tags=arguments.tag,
            id=arguments.id
            and store.expand_generated_id(arguments.id, arguments.collection, private=arguments.private),
            collection=arguments.collection,
            title=arguments.title,
            metadata=options.parse_json_object(arguments.metadata, "--metadata"),
            type=arguments.type,
            importance=arguments.importance,
            project=options.resolve_project(arguments.project),
            golden=arguments.golden,
            on_contradiction=lambda others: opposed.update((one.id, one.text) for one in others),
            private=arguments.private,
            supersedes=[store.expand_id(one, arguments.collection) for one in arguments.supersedes or ()],
        )
        similar = store.similar(memory, by_meaning=False)  # A write never waits for a model.
    close = {hit.id: hit.text for hit in similar}
    if arguments.json:
        named = {"similar": close, "contradicts": opposed}
        lists = {key: [{"id": id, "text": texts[id]} for id in texts] for key, texts in named.items()}
        output.json(to_json(memory) | lists)
        return
    output.say(f"Remembered {memory.id}{' (private)' * memory.private}")
    for id, other in (opposed | close).items():
        output.note(
            f"It {'contradicts' if id in opposed else 'is close to'} {id}: {output.summarize(other)!r}. "
            f"If it replaces that one, run `perdure relate {memory.id} supersedes {id}`."
        )


def _read_stdin() -> str:
    from perdure._base.decoding import decode
    from perdure._ingest.readers.document import Unreadable

    output.note_if_reading_keyboard()
    most = 4 * limits.TEXT_CHARACTERS
    data = sys.stdin.buffer.read(most + 1)
    if len(data) > most:
        raise perdure.InvalidInput(f"The text is over the limit of {limits.TEXT_CHARACTERS:,} characters.")
    try:
        text, warnings = decode(data)
    except Unreadable as problem:
        raise perdure.InvalidInput(
            f"Standard input is not text ({problem}). Give text to remember."
        ) from None
    for warning in warnings:
        output.note(f"Standard input: {warning}")
    return text.removesuffix("\n")


def feedback_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help=_ID)
    parser.add_argument(
        "outcome", choices=("success", "failure"), metavar="OUTCOME", help="success or failure"
    )
    options.add_collection(parser)
    parser.epilog = """\
examples:
  perdure feedback 6682b0 success"""


def feedback_command(arguments: Namespace) -> None:
    with Store(arguments.store) as store:
        memory = store.feedback(
            store.expand_id(arguments.id, arguments.collection),
            success=arguments.outcome == "success",
            collection=arguments.collection,
        )
    _report(arguments, memory, f"The confidence of {memory.id} is now {memory.confidence:.2f}.")
    if trust.is_golden_candidate(memory):
        output.note(f"It has been reliable. `perdure approve {memory.id} --golden` makes it a golden rule.")


def relate_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help=_ID)
    parser.add_argument(
        "relation", choices=trust.RELATIONS, metavar="RELATION", help=", ".join(trust.RELATIONS)
    )
    parser.add_argument("target", metavar="TARGET", help="the other memory's id, or a prefix of it")
    parser.add_argument("--remove", action="store_true", help="remove the relation")
    options.add_collection(parser)
    parser.epilog = """\
A superseded memory is kept, but search and hooks leave it out.

examples:
  perdure relate 7f03aa supersedes 6682b0
  perdure relate 7f03aa supersedes 6682b0 --remove"""


def relate_command(arguments: Namespace) -> None:
    with Store(arguments.store) as store:
        memory = store.relate(
            store.expand_id(arguments.id, arguments.collection),
            arguments.relation,
            store.expand_id(arguments.target, arguments.collection, forgotten=arguments.remove),
            collection=arguments.collection,
            remove=arguments.remove,
        )
    relations = ", ".join(f"{type} {target}" for type, target in memory.relations)
    _report(arguments, memory, f"{memory.id} {relations or 'has no relations'}.")


def approve_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help=_ID)
    parser.add_argument(
        "--golden", action=BooleanOptionalAction, help="make it a golden rule, or an ordinary memory again"
    )
    options.add_collection(parser)
    parser.epilog = """\
A memory from a file or an LLM is not offered to agents until a person approves it.

examples:
  perdure approve 6682b0
  perdure approve 6682b0 --golden"""


def approve_command(arguments: Namespace) -> None:
    with Store(arguments.store) as store:
        memory = store.approve(
            store.expand_id(arguments.id, arguments.collection),
            golden=arguments.golden,
            collection=arguments.collection,
        )
    rank = " as a golden rule" if memory.golden else ""
    _report(arguments, memory, f"Approved {memory.id}{rank}: {output.summarize(memory.text)}")


def _report(arguments: Namespace, memory: perdure.Record, sentence: str) -> None:
    if arguments.json:
        output.json(memory)
    else:
        output.say(sentence)
