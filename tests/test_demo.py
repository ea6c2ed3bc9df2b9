import re

from fastcvx.__main__ import main


def test_the_demo_shows_each_solver_and_what_bigrams_buy(capsys):
    main(["demo"])
    output = capsys.readouterr().out
    errors = dict(re.findall(r"^  (\S.*?)  .*e[-+]\d\d +([\d.]+)%$", output, re.MULTILINE))
    assert all(float(errors[f"solver='{name}'"]) < 10 for name in ("gd", "newton", "sgd"))
    assert float(errors["ChainSVM with bigrams"]) < 13 < float(errors["each letter alone"])
