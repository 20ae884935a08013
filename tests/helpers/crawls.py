"""Web pages and WARC files."""

import gzip
import random

_SUBJECTS = ["The miller", "A young baker", "The old ferryman", "Our teacher", "The night guard", "A travelling doctor"]
_ACTS = ["walked to", "wrote about", "painted", "spoke of", "returned to", "measured", "photographed", "repaired"]
_PLACES = ["river", "market", "harbour", "bridge", "orchard", "library", "station", "valley", "tower", "meadow"]
_TIMES = ["spring", "autumn", "winter", "summer", "morning", "evening", "storm", "festival", "harvest", "flood"]
_SYLLABLES = ["al", "ber", "ton", "wick", "ham", "ley", "mor", "den", "ford", "win"]


def article(seed, paragraphs=5):
    """English that passes every quality rule."""
    rng = random.Random(seed)

    def sentence():
        subject, act, place, time = map(rng.choice, (_SUBJECTS, _ACTS, _PLACES, _TIMES))
        town, friend, name = ("".join(rng.choices(_SYLLABLES, k=3)).title() for _ in range(3))
        return f"{subject} {town} {act} the {friend} {place} with {name} in {time}."

    return "\n".join(" ".join(sentence() for _ in range(4)) for _ in range(paragraphs))


def page(text, head=""):
    body = "".join(f"<p>{paragraph}</p>\n" for paragraph in text.split("\n"))
    menu = '<nav><ul><li><a href="/">Home</a></li><li><a href="/shop">Shop</a></li></ul></nav>'
    return f"<!DOCTYPE html>\n<html><head>{head}</head><body>{menu}\n<article>{body}</article></body></html>"


def record(kind, url, content, content_type="application/http; msgtype=response"):
    header = (
        f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: {url}\r\nWARC-Date: 2026-05-01T10:00:00Z\r\n"
        f"WARC-Record-ID: <urn:uuid:{random.Random(url).getrandbits(64)}>\r\n"
        f"Content-Type: {content_type}\r\nContent-Length: {len(content)}\r\n\r\n"
    )
    return header.encode() + content + b"\r\n\r\n"


def response(url, body, content_type="text/html", status="200 OK", headers=""):
    """With its request before it, as in a real crawl."""
    request = record("request", url, b"GET / HTTP/1.1\r\n\r\n", "application/http; msgtype=request")
    head = f"HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\n{headers}\r\n"
    return request + record("response", url, head.encode() + (body.encode() if isinstance(body, str) else body))


def write_warc(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(gzip.compress(each, 1, mtime=0) if path.suffix == ".gz" else each for each in records))
    return path
