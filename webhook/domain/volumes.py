"""Which PersistentVolumeClaims a pod uses, and which nodes a PersistentVolume allows."""

from webhook.domain import schemas
from webhook.domain.affinity import clean_terms, conditions
from webhook.domain.node_selection import NodeSelection
from webhook.domain.objects import Json, dig

_MAX_PVCS = 8  # They are read before a worker's node is released, which a long template must not hold up.


def pvc_names(pod: schemas.Pod) -> tuple[str, ...]:
    """An ephemeral volume's PVC is named after the pod and the volume."""
    names = (
        f"{dig(pod, 'metadata', 'name')}-{volume.get('name')}"
        if volume.get("ephemeral") is not None
        else dig(volume, "persistentVolumeClaim", "claimName")
        for volume in dig(pod, "spec", "volumes") or ()
    )
    return tuple(filter(None, names))


def lasting_pvcs(statefulset: Json | None, name: str) -> list[str]:
    """The PVCs that the StatefulSet's next pod of this name will use, less those that are made for each pod."""

    def listed(*path: str) -> list[object]:
        """A custom resource's schema may allow anything here."""
        return found if isinstance(found := dig(statefulset, "spec", *path), list) else []

    own = [dig(each, "metadata", "name") for each in listed("volumeClaimTemplates")[:_MAX_PVCS]]
    others = (each for each in listed("template", "spec", "volumes") if dig(each, "name") not in own)
    named = (dig(each, "persistentVolumeClaim", "claimName") for each in others)
    return [*(f"{each}-{name}" for each in own if each), *(str(each) for each in named if each)][:_MAX_PVCS]


def nodes_allowed_by(volume: Json) -> NodeSelection | None:
    """None if it allows every node. Raises BadInput."""
    required = clean_terms(dig(volume, "spec", "nodeAffinity", "required"), "spec.nodeAffinity.required")
    # For a volume the scheduler looks only at a node's labels, so a term with no expression allows any node.
    terms = frozenset(conditions({"matchExpressions": term.get("matchExpressions")}) for term in required)
    return NodeSelection(terms=terms) if terms and all(terms) else None
