"""From a keystroke to its hits on the screen, in Chromium, over the store of `benchmarks.knowledge`."""

import argparse
import json
import random
import sys
import time
from datetime import date

import perdure
from benchmarks import harness
from tests.support.browser import chromium
from tests.support.server import perdure_server

KEY_SECONDS = 0.12  # About 100 words a minute.
# Each keystroke is answered by the first frame that shows the hits for it, or for a later one.
WATCH = """() => {
    const box = document.getElementById("query"), results = document.querySelector("[data-query]");
    window.waiting = [], window.times = [];
    box.addEventListener("keydown", ({ key, timeStamp }) => {
        if (key.length === 1) waiting.push([box.value + key, timeStamp]);
    });
    new MutationObserver(() => {
        const shown = results.dataset.query;
        if (!results.querySelector(".hit")) return;
        requestAnimationFrame(() => setTimeout(() => {
            while (waiting.length && shown.startsWith(waiting[0][0]))
                times.push((performance.now() - waiting.shift()[1]) / 1000);
        }));
    }).observe(results, { childList: true });
}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=10)
    count = parser.parse_args().queries
    folder = harness.CACHE / f"knowledge-{date.today()}" / "store"
    if not folder.exists():
        raise SystemExit("Build the store first: python -m benchmarks.knowledge --prepare")
    with perdure.open(folder) as store:
        status = store.status()
        notes = random.Random(1).sample(store.records(kind="note", limit=1000), count)
    queries = [" ".join((note.text or "").replace(".", "").split()[2:6]) for note in notes]

    with perdure_server(folder) as server, server.http() as http, chromium() as browser:
        while http.get("/api/status").json()["indexing"]:
            time.sleep(0.2)
        page = browser.new_page()
        link = harness.run(sys.executable, "-m", "perdure", "ui", "--json", "--store", folder).output
        page.goto(json.loads(link)["url"])
        page.fill("#query", "load the model")
        page.wait_for_selector("[data-query='load the model'] .hit")
        page.evaluate(WATCH)
        for query in queries:
            page.fill("#query", "")
            page.wait_for_selector("[data-query='']:not([aria-busy])")
            page.keyboard.type(query, delay=KEY_SECONDS * 1000)
            page.wait_for_selector(f"[data-query='{query}']:not([aria-busy]) .hit")
            page.evaluate("() => new Promise((done) => requestAnimationFrame(() => setTimeout(done, 50)))")
        times = page.evaluate("times")
    assert len(times) == sum(map(len, queries)), "Some keystrokes were never answered."
    quick = f"{sum(one <= 0.2 for one in times)} of {len(times)}"
    harness.print_table(
        f"{status.records:,} records, {status.pending:,} passages pending.",
        ["Keystroke to hits", "Slowest", "Within 200 ms"],
        [[harness.spread(times), harness.duration(max(times)), quick]],
    )


if __name__ == "__main__":
    main()
