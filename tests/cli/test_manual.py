from mailnb.cli.manual import MARK, main


def test_a_folder_that_is_not_the_manual_is_named_and_left_alone(tmp_path, capsys):
    assert main([str(tmp_path)]) == 1
    assert f"There is no {tmp_path / 'commands.md'}." in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_stale_page_fails_the_check_until_it_is_made_again_below_its_mark(tmp_path):
    for name in ("commands.md", "configuration.md"):
        (tmp_path / name).write_text(f"# Title\n\n{MARK}stale\n")
    assert main(["--check", str(tmp_path)]) == 1
    assert main([str(tmp_path)]) == 0
    assert main(["--check", str(tmp_path)]) == 0
    assert (tmp_path / "commands.md").read_text().startswith(f"# Title\n\n{MARK}## `mailnb ")
