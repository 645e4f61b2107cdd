"""Follows the emergency switch and the webhooks' namespace selector, which say where the API server calls Berth."""

import asyncio

from webhook.apiserver import kinds
from webhook.apiserver.api import Api
from webhook.apiserver.errors import ApiError
from webhook.cluster.coverage import Coverage
from webhook.domain.objects import dig
from webhook.domain.selectors import LabelSelector, read_selector
from webhook.inspection.health import NOT_STARTED_SUFFIX

CHECK_SECONDS = 5
_AUTHORIZER_TRIES, _AUTHORIZER_SECONDS = 20, 0.1


class Switch:
    def __init__(self, api: Api, namespace: str, configuration: str, coverage: Coverage) -> None:
        self._api, self._namespace, self._name, self._coverage = api, namespace, configuration, coverage

    async def follow(self) -> None:
        switched_off = await self._is_on()
        configuration = await self._api.find(kinds.WEBHOOK.path(name=self._name))
        selector = read_selector(dig(configuration, "webhooks", 0, "namespaceSelector"))
        self._coverage.set(switched_off, selector or LabelSelector())

    async def end_first_start(self) -> None:
        """Helm installs Berth with the switch held on, so that an install that cannot start blocks nothing."""
        try:
            await self._api.call("DELETE", kinds.ROLE_BINDING.path(name=self._name + NOT_STARTED_SUFFIX))
        except ApiError as error:
            if error.status not in (403, 404):  # A chart that makes the binding also gives the right.
                raise
        # The authorizer sees that a moment later. Until the next reading, Berth would let no worker wait for its node.
        for _ in range(_AUTHORIZER_TRIES):
            if not await self._is_on():
                return
            await asyncio.sleep(_AUTHORIZER_SECONDS)

    async def _is_on(self) -> bool:
        return await self._is_granted("turn-off") and not await self._is_granted("never-granted")

    async def _is_granted(self, verb: str) -> bool:
        """Ask the authorizer what the webhooks' match conditions ask it."""
        spec = {
            "user": f"system:serviceaccount:{self._namespace}:{self._name}-off",
            "groups": ["system:serviceaccounts", f"system:serviceaccounts:{self._namespace}"],
            "resourceAttributes": {"group": "berth.dev", "resource": "switch", "verb": verb},
        }
        review = await self._api.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        return bool(review["status"].get("allowed"))
