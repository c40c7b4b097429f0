import logging

from calibrd.server.processes.logs import Repeats


def test_a_lasting_fault_is_logged_now_and_then_with_its_count():
    def record(second, line):
        fields = {"levelno": logging.ERROR, "created": 1e9 + second, "lineno": line, "msg": "No %s", "args": ("disk",)}
        return logging.makeLogRecord(fields)

    records = [record(tenth / 10, line=1) for tenth in range(301)] + [record(30, line=2)]
    passed = [each.getMessage() for each in filter(Repeats().filter, records)]
    assert passed == ["No disk", "No disk (and 299 like it since the last)", "No disk"]
