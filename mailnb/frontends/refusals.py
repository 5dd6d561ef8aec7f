"""Our own SMTP replies to a whole message, the same from the proxy and through the milter."""

NO_ROOM = b"452 4.3.1 Too much mail in flight; please try again later\r\n"
REJECTED = b"550 5.7.1 Message rejected as spam\r\n"
TOO_LARGE = b"552 5.3.4 Message too large\r\n"
