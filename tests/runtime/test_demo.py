from examples import demo


def test_the_demo_agrees_with_numpy(capsys):
    assert demo.main() == 0
    assert capsys.readouterr().out.count("agrees with NumPy") == 2
