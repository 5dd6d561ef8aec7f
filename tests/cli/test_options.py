import pytest

from mailnb.cli.main import build_parser


@pytest.mark.parametrize(
    ("command", "flag", "least"),
    [("history", "limit", 1), ("tune", "folds", 2), ("evaluate", "warm-up", 0)],
)
def test_a_number_outside_its_range_is_refused_with_the_range(command, flag, least, capsys):
    parser = build_parser()
    assert vars(parser.parse_args([command, f"--{flag}={least}"]))[flag.replace("-", "_")] == least
    for text in (str(least - 1), str(2**31), "many"):
        with pytest.raises(SystemExit):
            parser.parse_args([command, f"--{flag}={text}"])
        assert f"'{text}' is not a number from {least} to 2147483647" in capsys.readouterr().err
