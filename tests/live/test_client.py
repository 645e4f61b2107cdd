"""The in-memory client, on which the simulation rests, answers as the real API server does."""

import random

from tests.harness import objects as o
from tests.simulation.world import finish
from webhook.apiserver.api import Api
from webhook.apiserver.client import LiveClient
from webhook.apiserver.errors import ApiError
from webhook.apiserver.memory import InMemoryClient
from webhook.domain.claims import lease_name, to_lease
from webhook.domain.fit import Occupant


class Side:
    """One client, with every UID and version that it has given out."""

    def __init__(self, client, create_pod, delete_pod):
        self.client, self.create_pod, self.delete_pod = client, create_pod, delete_pod
        self.pods, self.leases = [], []

    async def play(self, action, age, number):
        def seen(history):
            return history[max(-age, -len(history))]

        if action == "rebirth":
            if self.pods:
                self.delete_pod()
            self.create_pod(number)
        elif action in ("bind", "touch"):
            pod = Occupant(*seen(self.pods), "default", "app", None, 0, "")
            await (
                self.client.bind(pod, "node-0", {"key": str(number)}, {})
                if action == "bind"
                else self.client.bump_version(pod)
            )
        elif action == "delete":
            await self.client.delete_lease(lease_name("n"), *seen(self.leases))
        else:
            lease = to_lease("n", [Occupant(str(number), "1", "x", "y", None, 1, "")], None)
            if action != "create":
                uid, version = seen(self.leases)
                lease["metadata"] |= {"resourceVersion": version} | ({"uid": uid} if action == "replace" else {})
            await (self.client.create_lease if action == "create" else self.client.replace_lease)(lease)

    async def outcome(self, *move):
        try:
            await self.play(*move)
            status = 200
        except ApiError as error:
            status = error.status
        pod, lease = await self.client.read_pod("default", "app"), await self.client.read_lease(lease_name("n"))
        for history, obj in ((self.pods, pod), (self.leases, lease)):
            if obj and (state := (obj["metadata"]["uid"], obj["metadata"]["resourceVersion"])) not in history:
                history.append(state)
        bound = len(await self.client.pods_on("node-0")), pod["metadata"].get("annotations", {}).get("key")
        return status, bound, lease and lease["metadata"]["annotations"], len(self.pods), len(self.leases)


async def test_both_stores_give_the_same_answers_to_a_random_script(plane):
    plane.create(o.node("node-0"))
    memory, dice = InMemoryClient(lambda *_: None), random.Random(1)
    actions = ["rebirth", "bind", "touch", "create", "replace", "replace without uid", "delete"]
    script = [("rebirth", 1), ("create", 1)] + [(dice.choice(actions), dice.choice([1, 1, 2, 4])) for _ in range(400)]
    answers = set()
    async with Api(str(plane.kubeconfig)) as api:
        real = Side(
            LiveClient(api, "default"), lambda _: plane.create(o.worker("app")), lambda: plane.delete(o.worker("app"))
        )
        model = Side(
            memory,
            lambda number: memory.save_pod({**o.worker("app"), "metadata": {"name": "app", "uid": f"uid-{number}"}}),
            lambda: memory.delete_pod("default", "app"),
        )
        for number, (action, age) in enumerate(script):
            answer = await real.outcome(action, age, number)
            assert finish(model.outcome(action, age, number)) == answer, (number, action, age)
            answers.add((action, answer[0]))
    assert answers >= {(action, status) for action in actions[1:] for status in (200, 409)} | {("delete", 404)}
