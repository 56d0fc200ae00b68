"""Each command is cut off after a write, and then run again."""

import itertools

import pytest

from olmkit.objects import uid_of
from tests.operators.test_convergence import cut  # noqa: F401


async def steps_of(lab):
    """Each with the state that must follow it."""
    await lab.publish(
        lab.bundle("1.0.0"),
        lab.bundle("1.1.0", replaces="1.0.0", metadata={"channels": "fast"}),
        lab.bundle("1.2.0", replaces="1.1.0", metadata={"channels": "fast"}),
    )
    own = lab.bundle("2.0.0", webhookdefinitions=[lab.webhook()])
    return [
        (lab.install, ("1.0.0", None, False)),
        (lambda client: lab.follow(client, channel="fast"), ("1.2.0", None, False)),
        (lambda client: lab.upgrade(own, client), ("2.0.0", None, False)),
        (lab.cleanup, None),
        (lambda client: lab.run(own, client), ("2.0.0", None, False)),
    ]


async def converge(lab, interrupt):
    widget = None
    for operation, state in await steps_of(lab):
        await interrupt(operation)
        assert await lab.state() == state
        widget = widget or await lab.operand()
        assert uid_of(await lab.widget()) == uid_of(widget)
    await interrupt(lambda client: lab.cleanup(client, delete_crds=True))
    assert await lab.traces() == []


@pytest.mark.slow
async def test_commands_that_are_killed_again_and_again(lab, cut):  # noqa: F811
    async def interrupt(operation):
        for writes in itertools.count(1):
            if not await cut(operation, writes):
                assert writes > 1
                return

    await converge(lab, interrupt)


@pytest.mark.slow
@pytest.mark.parametrize("writes", range(1, 17))
async def test_commands_that_are_killed_at_one_write(lab, cut, writes):  # noqa: F811
    async def interrupt(operation):
        await cut(operation, writes)
        await operation(lab.client)

    await converge(lab, interrupt)
