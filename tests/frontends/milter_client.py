"""The mail server's side of the milter protocol, written apart from the product's own codec."""

import re
import socket
import struct

EVERY_ACTION, EVERY_STEP = 0x1FF, 0x1FFFFF


def packet(command, data=b""):
    return struct.pack("!I", len(data) + 1) + command + data


def offer(version=6, actions=EVERY_ACTION, steps=EVERY_STEP):
    return packet(b"O", struct.pack("!III", version, actions, steps))


CONNECT = packet(b"C", b"client.example.net\x004\x00\x19192.0.2.7\0")
QUEUE_ID = b"i\0QUEUE17\0"


def split_message(raw):
    """Header names and values, and the body, as a mail server presents them."""
    head, _, body = re.sub(rb"\r\n|\r|\n", b"\r\n", raw).partition(b"\r\n\r\n")
    fields = re.split(rb"\n(?![ \t])", head.replace(b"\r\n", b"\n").replace(b"\0", b""))
    return [(name.strip(), value) for name, _, value in (f.partition(b":") for f in fields)], body


def message_packets(raw, recipients=("user@example.org",)):
    """What Postfix sends for one message, with the macros that precede each step."""
    headers, body = split_message(raw)
    packets = [packet(b"D", b"M"), packet(b"M", b"<sender@example.net>\0SIZE=1\0")]
    for recipient in recipients:
        packets += [packet(b"D", b"R"), packet(b"R", b"<%b>\0" % recipient.encode())]
    for header in headers:
        packets += [packet(b"D", b"L" + QUEUE_ID), packet(b"L", b"%b\0%b\0" % header)]
    for start in range(0, len(body), 65535):
        packets += [packet(b"D", b"B" + QUEUE_ID), packet(b"B", body[start : start + 65535])]
    return [*packets, packet(b"D", b"E" + QUEUE_ID), packet(b"E")]


def connect(address):
    """To a loopback port (an int) or a Unix socket (a path)."""
    if isinstance(address, int):
        sock = socket.create_connection(("127.0.0.1", address), 60)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock
    sock = socket.socket(socket.AF_UNIX)
    sock.settimeout(60)
    sock.connect(str(address))
    return sock


class MilterClient:
    def __init__(self, address):
        self.sock = connect(address)
        self.send = self.sock.sendall
        self._incoming = self.sock.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._incoming.close()
        self.sock.close()

    def read(self):
        """The next packet without its length, or b"" once the milter has closed."""
        try:
            length = self._incoming.read(4)
        except ConnectionResetError:
            return b""
        return length and self._incoming.read(int.from_bytes(length))

    def negotiate(self, **offered):
        self.send(offer(**offered))
        reply = self.read()
        assert reply[:1] == b"O"
        return struct.unpack("!III", reply[1:])

    def answer(self):
        """The edits that end a message, and last the decision."""
        replies = [self.read()]
        while replies[-1][:1] in (b"i", b"m"):
            replies.append(self.read())
        return replies

    def filter(self, raw, recipients=("user@example.org",)):
        self.send(b"".join(message_packets(raw, recipients)))
        return self.answer()


def edited(raw, replies):
    """The message after Postfix has made the edits in `replies`."""
    headers, body = split_message(raw)
    assert replies[-1] == b"c"
    for reply in replies[:-1]:
        index, (name, value, _) = int.from_bytes(reply[1:5]), reply[5:].split(b"\0")
        if reply[:1] == b"i":
            headers.insert(index, (name, value))
        else:
            places = [n for n, (other, _) in enumerate(headers) if other.lower() == name.lower()]
            headers[places[index - 1] : places[index - 1] + 1] = [(name, value)] if value else []
    head = b"".join(b"%b:%b\n" % header for header in headers)
    return head.replace(b"\n", b"\r\n") + b"\r\n" + body
