"""The expander chain. It is built whole from one config, and never changes."""

from typing import Protocol

from webhook.cluster.facts import Facts
from webhook.config.load import Source
from webhook.config.model import Config
from webhook.domain.errors import BadInput, Refusal
from webhook.expanders.draft import Draft, Subject
from webhook.expanders.enhancement import EnhancementStage
from webhook.expanders.level import LevelStage
from webhook.expanders.locality import LocalityStage
from webhook.expanders.network import NetworkStage
from webhook.expanders.placement import PlacementStage
from webhook.expanders.plugins import load_plugins
from webhook.expanders.route import RouteStage
from webhook.expanders.service import ServiceStage


class Stage(Protocol):
    name: str

    def __call__(self, draft: Draft, facts: Facts) -> None: ...


class Chain:
    def __init__(self, config: Config) -> None:
        """Raises BadInput if a CEL condition or a plug-in cannot be loaded."""
        self.config = config
        plugins = load_plugins(config.qos.expanders)
        self._stages: tuple[Stage, ...] = (
            ServiceStage(config),
            PlacementStage(config),
            LocalityStage(config),
            LevelStage(config, plugins),
            EnhancementStage(config, plugins),
            NetworkStage(config),
            RouteStage(config),
        )

    def run(self, subject: Subject, facts: Facts) -> Draft:
        """A refusal ends only its own stage, so that the user hears of every fault at once."""
        draft = Draft(subject)
        for stage in self._stages:
            draft.stage = stage.name
            try:
                stage(draft, facts)
            except Refusal as refusal:
                draft.refusals.append(refusal)
        return draft


def load_chain(source: Source, data: bytes | None = None) -> Chain:
    config = source.load(data)
    try:
        return Chain(config)
    except BadInput as error:
        raise BadInput(f"{source.name}: {error}") from None
