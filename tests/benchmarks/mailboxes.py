"""Time the reading of a Maildir, and of a large mbox beside one a tenth of its size.

python -m tests.benchmarks.mailboxes INDEX [--gigabytes N]
"""

import argparse
import os
import re
import resource
import tempfile
import time
from pathlib import Path

from mailnb.mail.mailboxes import find_mail, read_index


def read_all(path):
    start = time.process_time()
    count = sum(1 for item in find_mail(path) if item.read())
    return count, time.process_time() - start


def bare_system_calls(folder):
    start = time.process_time()
    for name in os.listdir(folder):
        descriptor = os.open(f"{folder}/{name}", os.O_RDONLY)
        os.read(descriptor, 2**16)
        os.close(descriptor)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", help="a file of `ham PATH` and `spam PATH` lines")
    parser.add_argument("--gigabytes", type=float, default=5)
    args = parser.parse_args()
    items = [item for _, item in read_index(args.index)]
    with tempfile.TemporaryDirectory() as folder:
        files, mbox = Path(folder, "cur"), Path(folder, "mbox")
        files.mkdir()
        for number, item in enumerate(items):
            (files / f"{number}:2,S").write_bytes(item.read())
        (count, ours), bare = read_all(folder), bare_system_calls(files)
        print(f"Maildir: {ours / count * 1e6:.1f} us a file; system calls {bare / count * 1e6:.1f}")

        with mbox.open("wb") as file:
            for gigabytes in (args.gigabytes / 10, args.gigabytes):
                while file.tell() < gigabytes * 1e9:
                    for item in items:
                        quoted = re.sub(rb"\n(?=>*From )", b"\n>", b"\n" + item.read())
                        file.write(b"From - Thu Jan 07 09:15:00 2021%b\n" % quoted)
                file.flush()
                count, seconds = read_all(mbox)
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
                size = f"{file.tell() / 1e9:.1f} GB, {count:,} messages"
                print(f"mbox of {size}: {seconds:.1f} s of CPU, peak {peak:.0f} MB")


if __name__ == "__main__":
    main()
