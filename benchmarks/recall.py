"""How often the prompt hook adds context, for prompts that have a relevant memory and prompts that do not.

Run `python -m benchmarks.recall`. The memories and prompts in recall.json are model-written and
model-labelled. Thresholds were chosen on the even-numbered ones, so the odd-numbered are the fair figure.
"""

import json
from pathlib import Path

import perdure
from benchmarks.harness import print_table, scratch
from perdure._agents.context import build_context


def main() -> None:
    data = json.loads(Path(__file__).with_suffix(".json").read_text())
    rows = []
    with scratch() as folder, perdure.open(folder / "store") as store:
        ids = [store.remember(memory).id for memory, _ in data["related"]]
        store.embed()
        for by_meaning in (True, False):

            def context(prompt: str, by_meaning: bool = by_meaning) -> str:
                return build_context(
                    store, prompt=prompt, folder=str(folder), session="", by_meaning=by_meaning
                )

            right = [id in context(prompt) for id, (_, prompt) in zip(ids, data["related"], strict=True)]
            wrong = [bool(context(prompt)) for prompt in data["unrelated"]]
            for half, start in (("even", 0), ("odd", 1)):
                counts = [f"{sum(one[start::2])} of {len(one[start::2])}" for one in (right, wrong)]
                rows.append(["with the model" if by_meaning else "by words alone", half, *counts])
    header = [
        "recall",
        "half",
        "related prompts that got their memory",
        "unrelated prompts that got anything",
    ]
    print_table(f"{len(ids)} memories.", header, rows)


if __name__ == "__main__":
    main()
