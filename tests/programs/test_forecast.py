"""Launches that are begun before their turn change neither a program's results nor its report."""

import pytest

from gpusync.checker.run.passes import driver
from gpusync.checker.run.results import Outputs
from gpusync.programs.device.execution import forecast, guesses
from tests.programs.test_agents import runner
from tests.support import slow, use_cores


@pytest.fixture(scope="module")
def run(sources, tmp_path_factory):
    return runner(tmp_path_factory.mktemp("chain"), sources / "chain.cu")


@pytest.fixture
def taken_over(monkeypatch):
    """For each launch that had been begun, whether it had the inputs that were foreseen."""
    answers, are_alike = [], forecast._are_alike
    monkeypatch.setattr(forecast, "_are_alike", lambda *both: answers.append(are_alike(*both)) or answers[-1])
    monkeypatch.setattr(forecast, "BYTES_PER_STEP", 1000)
    return answers


@pytest.mark.parametrize(
    ("oddity", "kinds", "printed"),
    [
        ("none", [], "247"),
        ("late_pointer", [], "247"),
        ("late_race", ["race"], "247"),
        pytest.param("early_race", ["race"], "247", marks=slow),
        pytest.param("trap", ["assert"], "0", marks=slow),
    ],
)
def test_the_report_is_the_same_on_any_cores(run, taken_over, monkeypatch, capfd, oddity, kinds, printed):
    reports = []
    for count in (1, 16):
        with monkeypatch.context() as patch:
            use_cores(patch, count)
            reports.append(run(oddity))
        assert capfd.readouterr().out.split() == [printed]
        assert bool(taken_over) == (count > 1)
    assert [each.kind for each in reports[0].findings] == kinds, reports[0]
    assert reports[0].to_json() == reports[1].to_json()
    assert oddity != "none" or taken_over == [True] * 6


def test_a_wrong_forecast_is_not_taken_over(run, taken_over, monkeypatch, capfd):
    use_cores(monkeypatch, 16)
    monkeypatch.setattr(forecast, "transfer", lambda *_: None)
    assert run("none").ok
    assert capfd.readouterr().out.split() == ["247"]
    assert taken_over and not any(taken_over)


@pytest.fixture
def guessed(monkeypatch):
    """What each guess has given, with every run counted as slow."""
    answers, guess = [], guesses.guess
    monkeypatch.setattr(guesses, "guess", lambda subject, _: answers.append(guess(subject, 1)) or answers[-1])
    monkeypatch.setattr(driver, "SLICE", 16)
    monkeypatch.setattr(forecast, "WORTH_A_GUESS", 0)
    monkeypatch.setattr(forecast, "BYTES_PER_SECOND", 1 << 40)
    return answers


@pytest.mark.parametrize(
    ("oddity", "are_made"),
    [("none", [True] * 6), ("trap", [True, False]), pytest.param("endless", [True, False], marks=slow)],
)
def test_guesses_change_no_report(run, guessed, taken_over, monkeypatch, capfd, oddity, are_made):
    found = []
    for count in (1, 32):
        with monkeypatch.context() as patch:
            use_cores(patch, count)
            found.append((run(oddity).to_json(), capfd.readouterr().out))
    assert found[0] == found[1]
    assert [each is not None for each in guessed] == are_made
    assert taken_over == [True] * sum(are_made)


@pytest.mark.parametrize("error", [1, 0], ids=["other outputs", "no outputs"])
def test_a_wrong_guess_is_dropped(run, guessed, monkeypatch, capfd, error):
    guess = guesses.guess

    def wrong(subject, seconds):
        right = guess(subject, seconds)
        if error:
            return right._replace(contents=tuple(each ^ 1 for each in right.contents))
        return Outputs(*zip(*((each.contents, each.defined) for each in subject.allocations), strict=True))

    use_cores(monkeypatch, 32)
    monkeypatch.setattr(guesses, "guess", wrong)
    assert run("none").ok
    assert guessed and capfd.readouterr().out.split() == ["247"]
