"""`make demo`: make some models, and time, debug and tune them on whatever this machine has."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.decoders import growing
from benchmarks.faults_models import PLANTED, network
from benchmarks.models import resnet, vit

FOLDER = Path("build", "demo")
COMMAND = [sys.executable, "-m", "trtbench"]


def say(text):
    print(f"\n== {text}", flush=True)


def trtbench(*arguments, codes=(0,)):
    words = list(map(str, arguments))
    print(f"\n$ trtbench {shlex.join(words)}", flush=True)
    if (code := subprocess.run([*COMMAND, *words]).returncode) not in codes:
        sys.exit(code)


def pictures(count):
    """A folder of random pictures, in the place of real samples."""
    folder = FOLDER / "pictures"
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    for index in range(count):
        np.save(folder / f"{index}.npy", random.standard_normal((1, 3, 224, 224), np.float32))
    return folder


def main():
    FOLDER.mkdir(parents=True, exist_ok=True)
    checkup = subprocess.run([*COMMAND, "doctor", "--format", "json"], capture_output=True)
    has_gpu = "gpu 0" in [finding["part"] for finding in json.loads(checkup.stdout)["findings"]]
    flags = ["--runtime", "rtx"] if has_gpu else ["--provider", "cpu"]
    if not has_gpu:
        say("There is no GPU here. This was RECORDED on one, and the rest is measured on the CPU.")
        trtbench("show", Path("demo", "recorded.json"))
    small, large = (resnet(n, dtype="float32").save(FOLDER / f"resnet{n}.onnx") for n in (18, 34))
    say("How fast is a ResNet-18 with random weights, and where does its time go?")
    trtbench("run", small, *flags, "--layers", "-o", FOLDER / "report.html")
    say("How long do callers wait under traffic?")
    trtbench("run", small, *flags, "--rate", "1000/s" if has_gpu else "10/s", "--duration", "3s")
    say("How fast does a small decoder generate?")
    decoder = growing().save(FOLDER / "decoder.onnx")
    trtbench("run", decoder, *flags, "--prompt-tokens", 16, "--new-tokens", 16)
    say("Is ResNet-34 slower? A regression exits 1, which fails a CI job.")
    trtbench("compare", small, large, *flags, "--rounds", 5, codes=(0, 1))
    say("Why is this network wrong in FP16? It has a square that overflows, named /planted.")
    _, plant = PLANTED["a large square"]
    trtbench("debug", network(plant).save(FOLDER / "faulty.onnx"), *flags, "--precision", "fp16")
    say("Which is the fastest build of a small vision transformer that is still right?")
    transformer = vit(np.float32, layers=2).save(FOLDER / "vit.onnx")
    bound = ("--input", pictures(8), "--accuracy", "cosine=0.99")
    trtbench("tune", transformer, *flags, *bound, "--try", "rewrites,int8", "--time-limit", "2min")
    say(f"Open {FOLDER / 'report.html'} for the pictures.")


main()
