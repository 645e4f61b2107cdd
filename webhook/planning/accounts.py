"""The use of each namespace's ResourceQuotas, as a plan creates and deletes pods."""

from collections.abc import Iterator, Mapping
from functools import partial

from webhook.domain import keys
from webhook.domain.caps import CROSS_NAMESPACE
from webhook.planning.model import ClusterModel
from webhook.planning.objects import ModelPod
from webhook.planning.quotas import Account, QuotaUsage, claim_charges, pod_charges

_Charge = tuple[QuotaUsage | None, Mapping[str, int]]


def _charges(pod: ModelPod, workers_have_the_scope: bool) -> Iterator[_Charge]:
    """Berth also counts the workers that are older than it against a cap, though the quota misses them."""
    usage = pod.constraints.usage
    if workers_have_the_scope and keys.DATASET in pod.labels:
        usage = usage._replace(scopes=usage.scopes | {(CROSS_NAMESPACE, "")})
    yield from ((None, claim_charges(claim.storage_class or "", claim.size)) for claim in pod.new_claims)
    yield usage, pod_charges(pod.constraints.requests, usage)


class Accounts:
    """Its changes are taken back with the model's."""

    def __init__(self, model: ClusterModel) -> None:
        self._model, objects = model, model.objects
        existing: dict[str, list[_Charge]] = {namespace: [] for namespace in objects.quotas}
        for pod in objects.pods.values():
            if pod.namespace in existing:
                existing[pod.namespace] += self._charges(pod)
        for (namespace, _), claim in objects.storage.claims.items():
            if namespace in existing:
                existing[namespace].append((None, claim_charges(claim.storage_class or "", claim.size)))
        self._accounts = {
            namespace: [Account(quota, existing[namespace]) for quota in quotas.values()]
            for namespace, quotas in objects.quotas.items()
        }

    def create(self, pod: ModelPod) -> str | None:
        """Count the pod and its new PVCs. If a quota refuses one of them, count nothing and say why."""
        accounts, checkpoint = self._accounts.get(pod.namespace, ()), self._model.checkpoint()
        for charge in self._charges(pod) if accounts else ():
            for account in accounts:
                if refusal := account.refusal(*charge):
                    self._model.roll_back(checkpoint)
                    return refusal
                self._add(account, charge, 1)
        return None

    def doubts(self, pod: ModelPod) -> Iterator[str]:
        """For a pod that a quota has refused."""
        for account in self._accounts.get(pod.namespace, ()):
            for usage, charges in self._charges(pod):
                if account.refusal(usage, charges) and (names := sorted(account.unexplained.keys() & charges)):
                    name = account.quota.name
                    yield f"why the ResourceQuota {name} counts more {', '.join(names)} than is in use; it may lag"

    def delete(self, pod: ModelPod) -> None:
        for account in self._accounts.get(pod.namespace, ()):
            for charge in self._charges(pod):
                self._add(account, charge, -1)

    def _charges(self, pod: ModelPod) -> Iterator[_Charge]:
        placement = self._model.config.placement
        return _charges(pod, placement.cross_namespace and not placement.observes(pod.namespace))

    def _add(self, account: Account, charge: _Charge, sign: int) -> None:
        account.add(*charge, sign)
        self._model.on_roll_back(partial(account.add, *charge, -sign))
