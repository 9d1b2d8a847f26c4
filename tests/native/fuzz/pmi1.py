"""PMI-1 replies and process mappings: each is understood, or is a ValueError."""

import atheris

from driver import by_first_byte, fuzz

with atheris.instrument_imports(include=["pgas._bootstrap.links.pmi1_wire"]):
    from pgas._bootstrap.links import pmi1_wire


def reply(line):
    try:
        fields = pmi1_wire.parse_reply(line, "get_result")
    except ValueError:
        return
    assert fields["cmd"] == "get_result"
    assert pmi1_wire.is_success(fields) or fields["rc"] != "0"
    # What a launcher says goes into later requests, and must not split one.
    try:
        request = pmi1_wire.format_request("get", key=fields.get("value", ""))
    except ValueError:
        return
    assert pmi1_wire.parse_reply(request, "get") == {"cmd": "get", "key": fields["value"]}
    assert request.count(b"\n") == 1


def mapping(data):
    n_pes = 1 + int.from_bytes(data[:1])
    text = data[1:].decode("ascii", errors="replace")
    try:
        hosts = pmi1_wire.parse_mapping(text, n_pes)
    except ValueError:
        return
    assert len(hosts) == n_pes
    assert min(hosts) >= 0
    assert pmi1_wire.parse_mapping(text, 2 * n_pes)[:n_pes] == hosts


SEEDS = [
    b"\0cmd=get_result rc=0 msg=success value=.YWJj\n",
    b"\0cmd=get_result rc=-1 msg=key not found value=unknown\n",
    b"\1\7(vector,(0,2,4))",
    b"\1\xff(vector,(0,2,4),[2,3]x2,[[(4,1,1),5]x3,6]x999999999)",
]
WORDS = b"cmd= get_result rc= value= (vector, (0,0,0), (1,999999999,999999999) [ ]x0 ]x9, 7,"

if __name__ == "__main__":
    fuzz(by_first_byte(reply, mapping), SEEDS, WORDS.split())
