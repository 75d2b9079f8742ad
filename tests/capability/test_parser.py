import pytest

from tiledsl.capability import FP8, MFMA, WGMMA
from tiledsl.capability.parser import parse
from tiledsl.capability.syntax import Junction, Like
from tiledsl.errors import TargetError


def sizes(constraint):
    return [fact.arguments[0] for fact in parse(f"Cluster(n) where {constraint}").instances()]


def test_named_capabilities_combine_into_grammar_text():
    assert str(WGMMA | MFMA) == "WGMMA | MFMA"
    assert str((WGMMA | MFMA) & FP8) == "(WGMMA | MFMA) & FP8"
    assert str("Hopper ∪ Ampere" & FP8) == "(Hopper ∪ Ampere) & FP8"
    assert parse(str(WGMMA | MFMA & FP8)) == parse("WGMMA | (MFMA & FP8)")


def test_python_s_or_is_refused_rather_than_taking_its_first_operand():
    with pytest.raises(TypeError, match=r"& and \|"):
        _ = WGMMA or MFMA


@pytest.mark.parametrize(
    ("variant", "clean"),
    [
        ("wgmma ∩ Fp8", "WGMMA & FP8"),
        ("WGMMA\t∪\r\nMFMA", "WGMMA | MFMA"),
        (
            "matmul(_,_,_,bfloat16,BF16,float32,Dense)",
            "MatMul(_, _, _, bf16, bf16, f32, dense)",
        ),
        (
            "MatMul(_, _, _, t, t, _, _) where t in {float8_e4m3fn, int8}",
            "MatMul(_, _, _, t, t, _, _) where t in {f8e4m3, i8}",
        ),
    ],
)
def test_other_spellings_mean_the_same(variant, clean):
    assert parse(variant) == parse(clean)


def test_other_names_are_those_of_tables():
    assert parse("x86-64-v3 | chips/größe.yaml") == Junction(
        False, (Like("x86-64-v3"), Like("chips/größe.yaml"))
    )


def test_a_constraint_ends_at_the_next_capability():
    assert parse("Cluster(n) where n > 2 or n < 2 & TMA") == parse(
        "(Cluster(n) where n > 2 or n < 2) & TMA"
    )


@pytest.mark.parametrize(
    "constraint",
    [
        "n % 8 == 0 and 8 <= n <= 256",
        "n < 4 or n > 1020 and n % 2 == 0",
        "not n > 3 or n in {7, 9}",
        "n not in {1, 2} and n - 2 - 1 <= 2 + 2 * 3",
        "(n - 9) // 4 == 0 - 1 or (n - 9) % 500 == 499",
        "n * n == 144",
    ],
)
def test_constraints_mean_what_they_do_in_python(constraint):
    assert sizes(constraint) == [n for n in range(1, 1025) if eval(constraint, {"n": n})]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "ends too early"),
        ("WGMMA &", "ends too early"),
        ("WGMMA and FP8", r"joined with & and \|"),
        ("WGMMA $ FP8", r"unexpected '\$' at character 7"),
        ("MatMul", "takes arguments"),
        ("MatMol(1)", "did you mean MatMul"),
        ("MatMul(64, 8, 16)", "takes 7 arguments, not 3"),
        ("MatMul(_, _, _, bf61, bf61, f32, dense)", "bf61 is not a dtype; did you mean bf16"),
        ("MatMul(f16, _, _, _, _, _, _)", "f16 is not a size"),
        ("MatMul(t, _, _, t, _, _, _)", "t is both a size and a dtype"),
        ("MatMul(_, _, _, t, _, _, _) where t < f16", "has no order"),
        ("MatMul(_, n, _, t, _, _, _) where n == t", "t is a dtype, not a size"),
        ("MatMul(_, _, _, t, _, _, _) where t == 3", "something that is not one"),
        ("Cluster(0)", "from 1 to 1024"),
        ("Cluster(n) where m > 1", "m is not a variable"),
        ("Cluster(n) where n", "takes comparisons"),
        ("Cluster(n) where n % 0 == 0", "positive number"),
        ("Cluster(n) where n * 99999999999 * 99999999999 > 1", "62 bits"),
        ("Cluster(n) where " + "not " * 40 + "n > 1", "nested more than 32"),
        ("FP8 | " * 400 + "FP8", "the limit is 2000"),
    ],
    ids=lambda text: text[:30],
)
def test_a_fault_is_named(text, cause):
    with pytest.raises(TargetError, match=cause):
        parse(text)
