#!/usr/bin/env python3
"""Shows that the loom models can fail.

Weakens each ordering above Relaxed, removes each fence and each recheck, one at a time, and prints
the first model that notices. A survivor must have its reason in `mutants.toml`.

All mutants are compiled into one copy of the source, each behind a switch, so there is one build.
Arguments select the mutants whose names contain them. Known survivors cost a run of every model,
so they are tried only when selected. MODELS, a regular expression, selects the models.

`--check` builds nothing. It fails unless every entry of `mutants.toml` still names code that exists,
and `--list` also prints the mutants' names.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "target" / "mutants"
NOTES = tomllib.loads((ROOT / "scripts" / "mutants.toml").read_text())

WEAKER = {"Acquire": ["Relaxed"], "Release": ["Relaxed"], "AcqRel": ["Acquire", "Release"]}
SITE = re.compile(r"\bfence(?:_after_rmw\(\)|\(\w+\))|\b(Acquire|Release|AcqRel)\b")

# Also reports each switch that a model reaches, so that the other models can be skipped.
SWITCH = """
fn mutant(number: usize) -> bool {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    static CHOSEN: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::env::var("MUTANT").unwrap().parse().unwrap());
    static REACHED: [AtomicBool; 1024] = [const { AtomicBool::new(false) }; 1024];
    if !REACHED[number].load(Relaxed) && !REACHED[number].swap(true, Relaxed) {
        println!("reached {number}");
    }
    number == *CHOSEN
}
"""


def plant(source, names):
    """Returns a file's text with a switch at each site, and appends the mutants' names to `names`."""
    file, function, lines = source.relative_to(ROOT / "src").as_posix(), "", []

    def switch(change, mutated, original):
        name = f"{file} {function}: {change}"
        twins = sum(known.split(" #")[0] == name for known in names)
        names.append(f"{name} #{twins + 1}" if twins else name)
        return f"if crate::mutant({len(names)}) {{ {mutated} }} else {{ {original} }}"

    def weaken(site):
        if not site[1]:
            return switch("no fence", "", site[0])
        code = site[1]
        for weaker in WEAKER[site[1]]:
            code = switch(f"{site[1]} to {weaker}", f"std::sync::atomic::Ordering::{weaker}", code)
        return code

    for line in source.read_text().splitlines():
        if not line.lstrip().startswith(("//", "use ")):
            function = (re.findall(r"\bfn (\w+)", line) or [function])[0]
            line = SITE.sub(weaken, line)
        lines.append(line)
    text = "\n".join(lines)

    for recheck in NOTES["recheck"]:
        if recheck["file"] == file:
            code = recheck["code"]
            places = [found.start() for found in re.finditer(re.escape(code), text)]
            if len(places) < recheck.get("nth", 1):
                sys.exit(f"{file} no longer holds `{code}`")
            place = places[recheck.get("nth", 1) - 1]
            function = re.findall(r"\bfn (\w+)", text[:place])[-1]
            switched = switch(recheck["name"], recheck["becomes"], code)
            text = f"{text[:place]}({switched}){text[place + len(code):]}"
    return text


def plant_all():
    """Returns the mutated text of each source file, and the names of all mutants."""
    names = []
    sources = [source for source in sorted((ROOT / "src").rglob("*.rs")) if source.name != "sync.rs"]
    texts = {source.relative_to(ROOT): plant(source, names) for source in sources}
    lost = [note["file"] for note in NOTES["recheck"] if Path("src", note["file"]) not in texts]
    lost += [name for name in NOTES["survivors"] if name not in names]
    if lost:
        sys.exit("mutants.toml names what no longer exists:\n" + "\n".join(lost))
    return texts, names


def build():
    """Returns the test program, and the names of its mutants, which count from 1."""
    tracked = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT)
    # A file that has since been moved would clash with its successor.
    shutil.rmtree(WORK / "src", ignore_errors=True)
    for file in filter(lambda file: (ROOT / file).exists(), tracked.decode().splitlines()):
        (WORK / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / file, WORK / file)
    texts, names = plant_all()
    for file, text in texts.items():
        (WORK / file).write_text(text)
    with open(WORK / "loom-tests/src/lib.rs", "a") as root:
        root.write(SWITCH)
    command = "cargo test --release -p loom-tests --no-run --message-format=json-render-diagnostics"
    built = subprocess.run(command.split(), cwd=WORK, capture_output=True, text=True)
    if built.returncode:
        sys.exit(built.stderr)
    programs = (json.loads(message).get("executable") for message in built.stdout.splitlines())
    return next(filter(None, programs)), names


def run(program, model, mutant):
    """Returns whether the model passed, its seconds, and the switches that it reached."""
    start = time.monotonic()
    done = subprocess.run(
        [program, "--exact", model, "--include-ignored", "--nocapture"],
        env=os.environ | {"MUTANT": str(mutant), "RUST_BACKTRACE": "0"},
        capture_output=True,
        text=True,
    )
    reached = set(map(int, re.findall(r"reached (\d+)", done.stdout)))
    return done.returncode == 0, time.monotonic() - start, reached


def main():
    if sys.argv[1:] in (["--check"], ["--list"]):
        names = plant_all()[1]
        print("\n".join(names) if "--list" in sys.argv else f"all {len(names)} mutants apply")
        return
    program, names = build()
    listing = subprocess.check_output([program, "--list"], text=True)
    models = [model for model in re.findall(r"(\S+): test", listing) if "harness" not in model]
    models = [model for model in models if re.search(os.environ.get("MODELS", ""), model)]
    pool = ThreadPoolExecutor(int(os.environ.get("JOBS", os.cpu_count())))

    baseline = dict(zip(models, pool.map(lambda model: run(program, model, 0), models)))
    if failing := [model for model in models if not baseline[model][0]]:
        sys.exit(f"these fail without a mutant: {failing}")
    models.sort(key=lambda model: baseline[model][1])

    def judge(number):
        name = names[number - 1]
        relevant = (model for model in models if number in baseline[model][2])
        excuse = NOTES["survivors"].get(name)
        if excuse and not sys.argv[1:]:
            relevant = ()
        killer = next((model for model in relevant if not run(program, model, number)[0]), None)
        verdict = f"caught by {killer}" if killer else f"survives: {excuse or 'NO REASON GIVEN'}"
        print(f"{name}\n    {verdict}", flush=True)
        return "caught" if killer else "explained" if excuse else "unexplained"

    wanted = sys.argv[1:] or [""]
    chosen = [number for number, name in enumerate(names, 1) if any(w in name for w in wanted)]
    verdicts = list(pool.map(judge, chosen))
    print({verdict: verdicts.count(verdict) for verdict in ("caught", "explained", "unexplained")})
    sys.exit("unexplained" in verdicts)


if __name__ == "__main__":
    main()
