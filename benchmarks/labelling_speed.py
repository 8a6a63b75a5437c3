"""The time of a round of `label` on 100,000 cached texts, and how soon the page shows the next text."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import arguments, embedpipe, print_machine, print_table
from public_sets import SETS, many_texts
from selenium import webdriver

ROUNDS = 12
ANSWERS = 200
# Runs in the page. It presses the key of the first class, and waits for the frame with the next text.
ANSWER = """
const done = arguments[0];
const started = performance.now();
new MutationObserver((_, observer) => {
  observer.disconnect();
  requestAnimationFrame(() => done(performance.now() - started));
}).observe(document.getElementById("text"), { childList: true });
document.dispatchEvent(new KeyboardEvent("keydown", { key: "1" }));
"""


def page_milliseconds(command: list, pause: float) -> list[float]:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ["--headless", "--disable-gpu"] + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    words = [sys.executable, "-m", "embedpipe", *map(str, command), "--web", "--json", "--quiet"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = json.loads("".join(iter(server.stdout.readline, "}\n")) + "}")["url"]
            with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
                browser.implicitly_wait(10)
                browser.get(url)
                times = []
                for _ in range(ANSWERS):
                    browser.find_element("css selector", "#suggestions button")
                    browser.execute_async_script(f"setTimeout(arguments[0], {1000 * pause})")
                    times.append(browser.execute_async_script(ANSWER))
                return times
        finally:
            server.send_signal(signal.SIGTERM)


def main() -> None:
    data = arguments(__doc__).parse_args().data
    print_machine()
    rows = many_texts(SETS["Banking77"].frames(data)[0], 100_000)
    with TemporaryDirectory() as name:
        folder = Path(name)
        pool, labels = folder / "pool.csv", folder / "labels.csv"
        rows[["a"]].to_csv(pool, index=False)
        common = [pool, "--text", "a", "--artifacts", folder / "artifacts"]
        encoding = embedpipe("encode", *common, "--out", folder / "vectors.parquet")["wall"]
        command = ["label", *common, "--classes", ",".join(sorted(set(rows.label))), "--out", labels]
        seconds = []
        for _ in range(ROUNDS):
            seconds.append(embedpipe(*command)["wall"])
            table = pd.read_csv(labels, keep_default_na=False)
            table.assign(label=rows.label.to_numpy()[table.row - 1]).to_csv(labels, index=False)
        times = {"encode": encoding, "the first round": seconds[0]}
        times |= {"a later round, median": np.median(seconds[1:]), "a later round, slowest": max(seconds[1:])}
        print_table(
            ["Whole command", "Seconds", "Share of encoding"],
            [[name, f"{time:.1f}", f"{time / encoding:.3f}"] for name, time in times.items()],
        )
        milliseconds = np.percentile(page_milliseconds(command, pause=0.25), [50, 95, 100])
        print_table(
            ["Key to next text, ms: median", "95%", "slowest"], [[f"{ms:.0f}" for ms in milliseconds]]
        )


if __name__ == "__main__":
    main()
