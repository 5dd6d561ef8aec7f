import dataclasses
import re
import tomllib

from mailnb.config import Settings
from mailnb.config.reference import commented_file, reference_page
from mailnb.config.schema import build


def test_the_commented_file_sets_only_what_was_chosen():
    chosen = {"database": 'a "quoted" é\\.db', "learning.maildirs": ["/home/{user}/Maildir"]}
    settings = build(Settings, tomllib.loads(commented_file(chosen)))
    learning = dataclasses.replace(Settings().learning, maildirs=("/home/{user}/Maildir",))
    assert settings == Settings(database=chosen["database"], learning=learning)


def test_each_default_in_a_comment_is_the_true_one():
    text = re.sub(r"(?s)#\[\[.*?\n(?=\[)", "", commented_file({}))
    table = tomllib.loads(re.sub(r"(?m)^#(\w+ = (?!\.\.\.))", r"\1", text))
    assert table["serve"]["workers"] == 1
    assert build(Settings, table) == Settings()


def test_the_page_has_nested_and_required_settings():
    page = reference_page()
    assert "## `[[learning.imap]]`" in page
    assert "| `host` | required |" in page
    assert '| `listen` | `"127.0.0.1:10025"` |' in page
