"""Every place in a pod that Berth may write. An edit, or a record of one, can name nothing else."""

from webhook.domain.affinity import PREFERRED, REQUIRED
from webhook.domain.containers import containers_of
from webhook.domain.tree import Json, Path, dig

_NODE = ("spec", "affinity", "nodeAffinity")
_ANTI = ("spec", "affinity", "podAntiAffinity")

# The names are stored in berth.dev/applied.
MAPS: dict[str, Path] = {
    "label": ("metadata", "labels"),
    "annotation": ("metadata", "annotations"),
    "nodeSelector": ("spec", "nodeSelector"),
    "spec": ("spec",),
}
LISTS: dict[str, Path] = {
    "toleration": ("spec", "tolerations"),
    "pullSecret": ("spec", "imagePullSecrets"),
    "nodeRequired": (*_NODE, REQUIRED, "nodeSelectorTerms"),
    "nodePreferred": (*_NODE, PREFERRED),
    "antiRequired": (*_ANTI, REQUIRED),
    "antiPreferred": (*_ANTI, PREFERRED),
}
# These are followed by ":" and a container's name, since a mesh may put another container first.
CONTAINER_MAPS: dict[str, Path] = {
    "container": (),
    "limits": ("resources", "limits"),
    "requests": ("resources", "requests"),
}
# These are followed by ":" and the number of a required node term.
TERM_LISTS = ("matchExpressions", "matchFields")
FIXED = MAPS | LISTS


def locate(pod: Json, slot: str) -> Path | None:
    """The path of a slot's map or list, or None if its container or term is not there."""
    if slot in FIXED:
        return FIXED[slot]
    kind, _, which = slot.partition(":")
    if kind in CONTAINER_MAPS:
        for index, container in enumerate(containers_of(pod)):
            if container.get("name", "") == which:
                return "spec", "containers", index, *CONTAINER_MAPS[kind]
    elif kind in TERM_LISTS and which.isdecimal() and len(which) < 6:
        term = (*LISTS["nodeRequired"], int(which))
        return None if dig(pod, *term) is None else (*term, kind)
    return None
