"""Whatever the parser and the loader are given, only `TileError` comes out."""

import random
import re

import pytest

from tiledsl.capability import entails, load_target, schema
from tiledsl.capability.loading import FOLDER
from tiledsl.capability.named import DEFINITIONS
from tiledsl.errors import TileError

EXPRESSIONS = [
    *DEFINITIONS.values(),
    "MatMul(64, n, k, t, t, f32, s) where n % 8 == 0 and 8 <= n * k <= 256 and t not in {f16, i8}",
    "(Cluster(n) where not (n // 2 > 3 or n - 1 == 2)) | Hopper ∩ TMA",
]
GRAMMAR = [
    *"(),&|{}_ntk018<%*-", "1024", "where", "and", "or", "not", "in", "==", "//", "f16", "tf32",
]  # fmt: skip
ODD = ["", *" \0\n\t٣²é\ud800~/.", "9" * 30, "9" * 1900]
YAML = [
    *"[]{}:-?#|>'\"\r\x85", "&a", "*a", "<<", "!!binary", "%YAML", "---", ": ", "- ", "\n  ", "[]",
    "{}", '"\\ud800"', '"\\0"', "null", "1e99", "-1", "1.5", "1_", "cpu", "amd", "none",
    *(f"\n{key}: " for key in schema.TABLE.keys),
]  # fmt: skip
ROUNDS = [300, pytest.param(20_000, marks=pytest.mark.sweep)]


def mutated(text, words, rng):
    pieces = re.findall(r"\w+|\s+|.", text)
    for _ in range(rng.choice([1, 1, 2, 4])):
        place = rng.randrange(len(pieces))
        like = [each for each in pieces if each[:1].isalnum() == pieces[place][:1].isalnum()]
        new = rng.choice(rng.choice([words, like, like, ODD]))
        pieces[place] = rng.choice([new, new, new + pieces[place]])
    return "".join(pieces)


def accepted(attempt, text):
    try:
        attempt(text)
    except TileError as error:
        assert str(error)
        return False
    except Exception as error:
        error.add_note(f"the input was {text!r}")
        raise
    return True


@pytest.mark.parametrize("rounds", ROUNDS)
def test_mutated_capabilities(rounds):
    rng, hopper = random.Random(rounds), load_target("sm_90")

    def attempt(text):
        assert hopper.has(text) or not entails("sm_90", text)
        assert entails(text, text)

    texts = (mutated(rng.choice(EXPRESSIONS), GRAMMAR, rng) for _ in range(rounds))
    assert {accepted(attempt, text) for text in texts} == {True, False}


@pytest.mark.parametrize("rounds", ROUNDS)
def test_mutated_tables(rounds, tmp_path):
    rng, path = random.Random(rounds), tmp_path / "table.yaml"
    names = ("sm_75", "sm_89", "gfx1201", "sapphirerapids", "trainium")
    tables = [(FOLDER / f"{name}.yaml").read_text().partition("\nsources:")[0] for name in names]

    def attempt(text):
        path.write_bytes(text.encode(errors="surrogatepass"))
        assert load_target(path).fingerprint

    texts = (mutated(rng.choice(tables), YAML + GRAMMAR, rng) for _ in range(rounds))
    assert {accepted(attempt, text) for text in texts} == {True, False}
