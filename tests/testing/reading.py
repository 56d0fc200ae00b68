"""Reading the JSON of `olmkit test`."""

from tests.support import olmkit_json


def result_of(*arguments, **options):
    """The result of testing one package."""
    (result,) = olmkit_json("test", *arguments, **options)["results"]
    return result


def step(result, name):
    return next(item for item in result["steps"] if item["name"] == name)


def statuses(result):
    return {item["name"]: item["status"] for item in result["steps"]}


def outcome(result, name):
    """A step's status, and the ids of its findings."""
    found = step(result, name)
    return found["status"], [finding["id"] for finding in found["findings"]]


def finding(result, name, id_):
    return next(item for item in step(result, name)["findings"] if item["id"] == id_)
