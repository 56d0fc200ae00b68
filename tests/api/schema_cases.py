"""Schemas, each with values that Kubernetes accepts and values that it refuses."""

UUID = "9d4c1b7e-30aa-{}f21-{}c55-6e0b8a7d1234".format

FORMATS = {
    "bsonobjectid": (["5f" * 12, "AB" * 12], ["5f" * 11, "zz" * 12]),
    "byte": (["aGk=", "aGlo", "aA=="], ["", "aGk", "a-_k", "aGk=\n"]),
    "cidr": (["10.0.0.1/8", "010.0.0.0/08", "fd00::/64"], ["10.0.0.0", "10.0.0.0/33", "::/129"]),
    "creditcard": (["4111 1111 1111 1111", "378282246310005"], ["4111111111111112", "0" * 16]),
    "date": (["2024-02-29", "0000-01-01"], ["2023-02-29", "20240101", "2024-1-2", ""]),
    "date-time": (
        ["2024-01-02T03:04:05Z", "2024-01-02t03:04:05,5+99:99"],
        ["2024-01-02", "2024-01-02T03:04:05", "2016-12-31T23:59:60Z", "2024-01-02 03:04:05Z"],
    ),
    "duration": (["1h30m", "0", "-.5s", "3 days", "P1D", "2 Weeks"], ["", "5", "1y", "soon"]),
    "email": (
        ["a@b", "Ann Lee <ann@example.com>", '"a b"@example.com', "a@example.com (Ann)"],
        ["ann", "a@", "a..b@example.com", "a@b, c@d", "a b@example.com"],
    ),
    "hexcolor": (["#fff", "A0B1C2"], ["#ffff", "red"]),
    "hostname": (
        ["db", "a-b", "my-db.example.com", "bücher.example"],
        ["my-db", "10.0.0.1", "a_b.example", "example.com.", "a" * 64, ""],
    ),
    "ipv4": (["10.0.0.1", "010.0.0.1", "::ffff:10.0.0.1"], ["10.0.0", "256.0.0.1", "::1"]),
    "ipv6": (["::1", "::ffff:10.0.0.1"], ["10.0.0.1", "fe80::1%eth0", "1::2::3"]),
    "isbn": (["0-306-40615-2", "9780306406157"], ["0306406153", "book"]),
    "isbn10": (["080442957X"], ["9780306406157", "080442957x"]),
    "isbn13": (["978-0-306-40615-7"], ["9780306406158", "0306406152"]),
    "mac": (["00:1a:2B:3c:4d:5e", "001a.2b3c.4d5e"], ["00:1a:2b:3c:4d", "00:1a-2b:3c:4d:5e"]),
    "password": (["", "anything"], [1]),
    "rgbcolor": (["rgb(0, 128,255)"], ["rgb(0,0,256)", "rgb(01,0,0)"]),
    "ssn": (["123-45-6789", "123 45 6789"], ["123456789"]),
    "uri": (
        ["https://u:p@example.com:8/a b?c=%", "/path", "mailto:a", "*", "http://[::1]/"],
        ["", "example.com", "a/b", "http://a b/", "http://a:b/", "/%zz", "http://a#b"],
    ),
    "uuid": ([UUID(0, 0), UUID(4, 8).upper().replace("-", "")], ["seven", UUID(4, 8) + "\n"]),
    "uuid3": ([UUID(3, 0)], [UUID(4, 8)]),
    "uuid4": ([UUID(4, "b")], [UUID(4, 0), UUID(5, 8)]),
    "uuid5": ([UUID(5, 9)], [UUID(5, "c"), UUID(4, 8)]),
    "unknown": (["anything"], [[]]),
}

PATTERNS = {
    r"^\d+$": (["12"], ["\u0661", "12\n"]),
    r"^\w+\b": (["a_1"], ["é"]),
    r"^\s$": ([" "], ["\u00a0", "\v"]),
    r"^\Qa.b\E$": (["a.b"], ["axb"]),
    r"\A[[:alpha:]]+\z": (["ab"], ["a1"]),
    r"^[\w-.]+$": (["a-b.c"], ["a/b"]),
    r"^{[a-z]+}$": (["{a}"], ["a"]),
    r"(?i)^\pL+$": (["Éa"], ["1"]),
    r"^[a&&b[]+$": (["a&["], ["c"]),
    r"^\<a\>$": (["<a>"], ["a"]),
    r"^.$": (["\r"], ["\n"]),
}

_EITHER = [{"required": ["a"]}, {"required": ["b"]}]
_PAIR = {"type": "object", "properties": {name: {"type": "string"} for name in "ab"}}

SCHEMAS = [
    *(({"type": "string", "format": name}, *values) for name, values in FORMATS.items()),
    *(({"type": "string", "pattern": text}, *values) for text, values in PATTERNS.items()),
    ({"type": "string", "format": "uuid", "pattern": "^9"}, [UUID(4, 8)], ["9", "0" * 32]),
    ({"x-kubernetes-int-or-string": True, "format": "uuid"}, [1, UUID(4, 8)], [[], "seven"]),
    ({"type": "string", "maxLength": 1}, ["\U0001f600"], ["ab"]),
    ({"type": "string", "nullable": True, "enum": ["a", None]}, ["a"], [None, "b"]),
    (_PAIR | {"nullable": True, "oneOf": _EITHER}, [None, {"a": ""}], [{}, {"a": "", "b": ""}]),
    (_PAIR | {"nullable": True, "not": _EITHER[0]}, [None, {}], [{"a": ""}]),
    ({"type": "integer"}, [1, 2.0], [1.5, "1", 2**63]),
    ({"type": "integer", "multipleOf": 3}, [9], [10]),
    ({"type": "number", "multipleOf": 0.1}, [0.3, 0.7], [0.35]),
    ({"type": "number", "maximum": 1, "exclusiveMaximum": True}, [0.5], [1]),
]

RECENT = [
    ({"type": "string", "format": "k8s-long-name"}, ["a.b-c"], ["a..b", "A", "a" * 254]),
    ({"type": "string", "format": "k8s-short-name"}, ["a-1"], ["a.b", "-a", "a" * 64]),
    ({"type": "integer", "format": "int32"}, [2**31 - 1, -(2**31)], [2**31, -(2**31) - 1]),
    ({"type": "integer", "format": "int32", "maximum": 2**32 - 1}, [], [1]),
    ({"type": "integer", "format": "int64", "minimum": 0}, [2**63 - 1], [-1]),
    ({"type": "integer", "maximum": 2**63 - 1}, [], [1]),
    ({"type": "integer", "minimum": 0.5}, [], [1]),
    ({"type": "number", "format": "float"}, [3e38], [4e38]),
    ({"type": "number", "format": "double"}, [4e38], []),
]
"""What the validator in OLM v0.46.0 answers. Older API servers do not check these."""
