from examples import demo


def test_the_demo_agrees_with_numpy_and_finds_the_lost_fence(capsys):
    assert demo.main() == 0
    output = capsys.readouterr().out
    assert output.count("agrees with NumPy") == 2
    assert "error[race]: no acquire" in output
