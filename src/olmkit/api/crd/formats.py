"""The string formats that Kubernetes checks, each read as Kubernetes reads it.

Few of them mean what JSON Schema means by the same name. Kubernetes ignores all other formats.
"""

import ipaddress
import re
import unicodedata
from collections.abc import Callable
from datetime import date

Test = Callable[[str], bool]


def find(name: str) -> Test | None:
    """The test for a format. Hyphens in its name do not count."""
    return _TESTS.get(name.replace("-", ""))


def _fits(pattern: str, text: str) -> bool:
    return re.fullmatch(pattern, text, re.ASCII) is not None


def _pattern(pattern: str, longest: int | None = None) -> Test:
    return lambda text: (longest is None or len(text) <= longest) and _fits(pattern, text)


def _uuid(version: str = "", variant: str = "") -> Test:
    digit = "[0-9a-f]"
    third, fourth = (f"{first or digit}{digit}{{3}}" for first in (version, variant))
    return _pattern(f"(?i){digit}{{8}}-?{digit}{{4}}-?{third}-?{fourth}-?{digit}{{12}}")


# Networks


def _address_bits(text: str, *, padded: bool) -> int:
    """32 or 128 for an IP address, and 0 for other text. `padded` allows leading zeros."""
    if padded:
        text = re.sub(r"(?<![^.:])0+(?=[0-9a-fA-F])", "", text)
    try:
        return 0 if "%" in text else ipaddress.ip_address(text).max_prefixlen
    except ValueError:
        return 0


def _is_cidr(text: str) -> bool:
    address, _, length = text.partition("/")
    bits, match = _address_bits(address, padded=True), re.fullmatch("0*([0-9]{1,3})", length)
    return bool(bits and match and int(match[1]) <= bits)


def _is_mac(text: str) -> bool:
    """An address of 6, 8 or 20 bytes."""
    for separator, width in ((":", 2), ("-", 2), (".", 4)):
        groups = text.split(separator)
        if all(_fits(f"[0-9a-fA-F]{{{width}}}", group) for group in groups):
            return len(groups) * width in (12, 16, 40)
    return False


def _is_hostname(text: str) -> bool:
    """Any letter or symbol may stand in a label, but only letters in the last of several."""
    labels = text.split(".")
    if len(text.encode()) > 255 or any(len(label.encode()) > 63 for label in labels):
        return False
    classes = {"L": "a", "S": "0"}
    plain = "".join(classes.get(unicodedata.category(char)[0], char) for char in text)
    return _fits(r"[a0-9]-?[a0-9]*|([a0-9]([a0-9-]*[a0-9])?\.)+a{2,}", plain)


def _is_uri(text: str) -> bool:
    """What may follow the method in an HTTP request: an absolute URI, an absolute path or `*`."""
    if re.search(r"[\x00-\x1f\x7f]", text):
        return False
    match = re.fullmatch(r"([a-zA-Z][a-zA-Z0-9+.-]*:)?([^?]*).*", text)
    scheme, rest = match.groups() if match else ("", "")
    if not rest.startswith("/"):
        return bool(scheme) or text == "*"
    if re.search("%(?![0-9a-fA-F]{2})", rest):
        return False
    if not (scheme and rest.startswith("//")):
        return True
    user, _, host = rest[2:].partition("/")[0].rpartition("@")
    if not _fits(r"[\w.:~!$&'()*+,;=%@-]*", user):
        return False
    if literal := re.fullmatch(r"\[(.*?)(%25.+)?\](:[0-9]*)?", host):
        return _address_bits(literal[1], padded=False) == 128
    name = r"""([\w.~!$&'()*+,;=<>"\]-]|[^\x00-\x7f]|%25|%[89a-fA-F].)*"""
    return _fits(f"{name}(:[0-9]*)?", host)


_ATOM = r"""[^\x00-\x20\x7f()<>\[\]:;@\\,".]++"""
_DOTTED = rf"{_ATOM}(\.{_ATOM})*+"
_QUOTED = r'"([^\x00-\x08\x0a-\x1f\x7f"\\]|\\.)'
_ADDRESS = rf'({_DOTTED}|{_QUOTED}++")@[ \t]*+({_DOTTED}|\[[0-9a-fA-F:.]+\])'
_COMMENT = r"(\([^()]*+\)[ \t]*+)"
_PHRASE = rf'(({_ATOM}|\.|{_QUOTED}*+")[ \t]*+)++{_COMMENT}*+'
_MAILBOX = rf"[ \t]*+({_ADDRESS}|({_PHRASE})?<[ \t]*+{_ADDRESS}>)[ \t]*+{_COMMENT}*+"
_EMAIL = rf"{_MAILBOX}|[ \t]*+{_PHRASE}:{_MAILBOX};[ \t]*+"


# Times


def _is_date(text: str) -> bool:
    if not _fits(r"\d{4}-\d\d-\d\d", text):
        return False
    try:
        # Python has no year 0, and the calendar repeats every 400 years.
        date(int(text[:4]) or 400, int(text[5:7]), int(text[8:]))
    except ValueError:
        return False
    return True


def _is_date_time(text: str) -> bool:
    day, time, *_ = *text.lower().split("t"), ""
    return _is_date(day) and _fits(r"([01]\d|2[0-3])(:[0-5]\d){2}(.\d+)?(z|[+-]\d\d:\d\d)", time)


def _is_duration(text: str) -> bool:
    """A duration as Go writes it, or any text that holds a number with a unit, as `3 days`."""
    if _fits(r"[+-]?(0|((\d++\.?\d*+|\.\d++)(ns|us|\u00b5s|\u03bcs|ms|s|m|h))++)", text):
        return True
    units = re.findall(r"\d\s*+([A-Za-z\u00b5]+)", text, re.ASCII)
    known = r"[nu\u00b5m]?s|m|hr?|d|wk?|(nano|micro|milli|sec|min|hour|day|week).*"
    return any(_fits(known, unit.lower()) for unit in units)


# Numbers with a check digit


def _is_isbn10(text: str) -> bool:
    code = re.sub(r"[\s-]", "", text, flags=re.ASCII)
    weighted = (place * "0123456789X".index(char) for place, char in enumerate(code, 1))
    return _fits(r"\d{9}[\dX]", code) and sum(weighted) % 11 == 0


def _is_isbn13(text: str) -> bool:
    code = re.sub(r"[\s-]", "", text, flags=re.ASCII)
    return _fits(r"\d{13}", code) and sum(map(int, code[::2] + code[1::2] * 3)) % 10 == 0


def _is_credit_card(text: str) -> bool:
    digits = re.sub("[^0-9]", "", text)
    issuers = {
        13: "4",
        14: "30[0-5]|3[68]",
        15: "3[47]|2131|1800",
        16: "4|5[1-5]|6011|65|35",
    }
    if len(digits) not in issuers or not re.match(issuers[len(digits)], digits):
        return False
    doubled = "".join(str(2 * int(digit)) for digit in digits[-2::-2])
    return sum(map(int, digits[::-2] + doubled)) % 10 == 0


_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SHADE = r"\s*([1-9]?\d|1\d\d|2[0-4]\d|25[0-5])\s*"
_BASE64 = "[A-Za-z0-9+/]"

_TESTS: dict[str, Test] = {
    "bsonobjectid": _pattern("[0-9a-fA-F]{24}"),
    "byte": _pattern(f"(?=.)({_BASE64}{{4}})*+({_BASE64}{{2}}==|{_BASE64}{{3}}=)?"),
    "cidr": _is_cidr,
    "creditcard": _is_credit_card,
    "date": _is_date,
    "datetime": _is_date_time,
    "duration": _is_duration,
    "email": _pattern(_EMAIL),
    "hexcolor": _pattern("#?([0-9a-fA-F]{3}){1,2}"),
    "hostname": _is_hostname,
    "ipv4": lambda text: "." in text and bool(_address_bits(text, padded=True)),
    "ipv6": lambda text: _address_bits(text, padded=False) == 128,
    "isbn": lambda text: _is_isbn10(text) or _is_isbn13(text),
    "isbn10": _is_isbn10,
    "isbn13": _is_isbn13,
    "k8slongname": _pattern(rf"{_LABEL}(\.{_LABEL})*", 253),
    "k8sshortname": _pattern(_LABEL, 63),
    "mac": _is_mac,
    "password": lambda _: True,
    "rgbcolor": _pattern(rf"rgb\({_SHADE},{_SHADE},{_SHADE}\)"),
    "ssn": _pattern(r"\d{3}[- ]\d\d[- ]\d{4}"),
    "uri": _is_uri,
    "uuid": _uuid(),
    "uuid3": _uuid("3"),
    "uuid4": _uuid("4", "[89ab]"),
    "uuid5": _uuid("5", "[89ab]"),
}
