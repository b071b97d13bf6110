import pytest
from hypothesis import given
from hypothesis import strategies as st

from sottovoce.storage.label_database import Answer, LabelStore
from sottovoce_study.annotation.agreement import Agreement, compute_interval_distance, compute_nominal_distance
from support import parse_json_lines, run_sottovoce

RESPONSES = st.dictionaries(st.tuples(st.integers(0, 4), st.sampled_from("abcd")), st.integers(1, 3)).map(
    lambda values: [(*key, value) for key, value in values.items()]
)


def test_alpha_of_krippendorffs_own_example():
    coders = "123321412...", "1233224125.3", ".3332342251.", "12332441251."
    values = [(unit, coder, int(value)) for coder in coders for unit, value in enumerate(coder) if value != "."]
    assert (
        Agreement(values, compute_nominal_distance).compute_alpha(),
        Agreement(values, compute_interval_distance).compute_alpha(),
    ) == (0.743, 0.849)


@given(RESPONSES, st.randoms())
def test_alpha_is_at_most_one_and_ignores_order(values, random):
    alpha = Agreement(values, compute_nominal_distance).compute_alpha()
    assert alpha is None or alpha <= 1
    assert Agreement(random.sample(values, len(values)), compute_nominal_distance).compute_alpha() == pytest.approx(
        alpha, abs=0.0011
    )


@given(RESPONSES)
def test_alpha_without_an_annotator_is_alpha_once_they_are_set_aside(values):
    alpha_without = Agreement(
        [response for response in values if response[1] != "a"], compute_interval_distance
    ).compute_alpha()
    assert Agreement(values, compute_interval_distance).compute_alpha_without("a") == pytest.approx(
        alpha_without, abs=0.0011
    )
    assert Agreement(values, compute_interval_distance, {"a"}).compute_alpha() == alpha_without


def test_a_careless_annotator_shows_and_can_be_set_aside_and_restored(tmp_path):
    def run_labels_command(*arguments, **options):
        return run_sottovoce("labels", *arguments, "--data", tmp_path, **options)

    careful_answers = [("anger", 1), ("anger", 2), ("fear", 3), ("neutral", 4)]
    answers_by_name = {
        "ann": careful_answers,
        "bo": careful_answers,
        "[b]cy": [("fear", 5), ("anger", 5), ("anger", 5), ("cannot_tell", 5)],
    }
    with LabelStore(tmp_path) as store:
        store.record_answers(
            Answer(clip, name, label, valence, None, 0)
            for name, answers in answers_by_name.items()
            for clip, (label, valence) in enumerate(answers)
        )
    (before,) = parse_json_lines(run_labels_command("agreement", "--json"))
    cy = before["by_annotator"]["[b]cy"]
    assert (cy["agreement"], cy["alpha_without"], cy["cannot_tell"], cy["valence_bias"]) == (0.333, 1, 1, 2.5)
    assert before["by_annotator"]["ann"]["agreement"] == 0.714
    assert before["confusion"]["anger"] == {"anger": 8, "fear": 4, "neutral": 0}
    assert before["by_label"]["neutral"] == {"answers": 2, "alpha": 1}
    assert "there are: [b]cy, ann, bo" in run_labels_command("set-aside", "cy", check=False).stderr
    run_labels_command("set-aside", "[B]cy")
    (after,) = parse_json_lines(run_labels_command("agreement", "--json"))
    assert (after["alpha"], after["alpha_valence"], after["answers"]) == (1, 1, 8)
    assert "[b]cy (set aside)" in run_labels_command("agreement").stdout
    assert [line["set_aside"] for line in parse_json_lines(run_labels_command("list", "--json"))] == 4 * [
        True,
        False,
        False,
    ]
    run_labels_command("restore", "[b]cy")
    assert parse_json_lines(run_labels_command("agreement", "--json")) == [before]


def test_the_plain_list_names_each_rating(tmp_path):
    with LabelStore(tmp_path) as store:
        store.record_answers([Answer(1, "ann", "fear", 2, None, 0), Answer(2, "ann", "fear", None, 2, 0)])
    output = run_sottovoce("labels", "list", "--data", tmp_path).stdout
    assert output.splitlines() == ["1  ann  fear  valence 2", "2  ann  fear  arousal 2"]
