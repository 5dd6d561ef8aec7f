"""Find and read mail in files, mboxes, Maildirs, folders and indexes.

A path that is missing or holds no mail raises SourceError at once. A fault inside a folder or an
index becomes an Item that raises it when read, so that the rest of the run goes on.
"""

from mailnb.mail.mailboxes.files import read_message_file
from mailnb.mail.mailboxes.find import find_mail
from mailnb.mail.mailboxes.index import read_index
from mailnb.mail.mailboxes.items import Item

__all__ = ["Item", "find_mail", "read_index", "read_message_file"]
