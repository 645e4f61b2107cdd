"""Follows the emergency switch and the webhooks' namespace selector, which say where the API server calls Berth."""

from webhook.apiserver import kinds
from webhook.apiserver.api import Api
from webhook.apiserver.errors import ApiError
from webhook.cluster.coverage import Coverage
from webhook.domain.objects import dig
from webhook.domain.selectors import LabelSelector, read_selector
from webhook.inspection.health import NOT_STARTED_SUFFIX

CHECK_SECONDS = 5


class Switch:
    def __init__(self, api: Api, namespace: str, configuration: str, coverage: Coverage) -> None:
        self._api, self._namespace, self._name, self._coverage = api, namespace, configuration, coverage

    async def follow(self) -> None:
        switched_off = await self._is_granted("turn-off") and not await self._is_granted("never-granted")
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

    async def _is_granted(self, verb: str) -> bool:
        """Ask the authorizer what the webhooks' match conditions ask it."""
        spec = {
            "user": f"system:serviceaccount:{self._namespace}:{self._name}-off",
            "groups": ["system:serviceaccounts", f"system:serviceaccounts:{self._namespace}"],
            "resourceAttributes": {"group": "berth.dev", "resource": "switch", "verb": verb},
        }
        review = await self._api.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        return bool(review["status"].get("allowed"))
