"""The expander chain. A chain belongs to one config; a reload builds a new chain."""

from typing import Protocol

from webhook.cluster.reader import ClusterReader
from webhook.config.load import Source
from webhook.config.model import Config
from webhook.domain.errors import BadInput, Refusal
from webhook.expanders.enhancement import EnhancementStage
from webhook.expanders.level import LevelStage
from webhook.expanders.locality import LocalityStage
from webhook.expanders.mutation import PodMutation, Subject
from webhook.expanders.neighbours import NeighboursStage
from webhook.expanders.network import NetworkStage
from webhook.expanders.placement import PlacementStage
from webhook.expanders.plugins import LoadedPlugin, load_plugin
from webhook.expanders.policy import apply_policy
from webhook.expanders.route import RouteStage
from webhook.expanders.scope import ScopeStage
from webhook.expanders.service import ServiceStage
from webhook.returning.stage import ReturningStage


class Stage(Protocol):
    name: str

    def __call__(self, mutation: PodMutation, reader: ClusterReader) -> None: ...


class Chain:
    def __init__(self, config: Config, plugins: list[LoadedPlugin] | None = None) -> None:
        """`plugins` replaces the config's. Raises BadInput if a CEL condition or a plug-in cannot be loaded."""
        self.config = config
        if plugins is None:
            plugins = [load_plugin(index, plugin) for index, plugin in enumerate(config.qos.expanders)]
        self._stages: tuple[Stage, ...] = (
            ServiceStage(config),
            PlacementStage(config),
            LocalityStage(config),
            ScopeStage(config),
            LevelStage(config, plugins),
            EnhancementStage(config, plugins),
            NetworkStage(config),
            RouteStage(config),
            ReturningStage(),
            NeighboursStage(config),
        )

    def run(self, subject: Subject, reader: ClusterReader) -> PodMutation:
        """Later stages still run after a refusal, so that the user sees all errors at once."""
        mutation = PodMutation(subject)
        try:
            if not apply_policy(self.config, mutation, reader):
                return mutation
        except Refusal as refusal:
            mutation.refusals.append(refusal)
            return mutation
        for stage in self._stages:
            mutation.stage = stage.name
            try:
                stage(mutation, reader)
            except Refusal as refusal:
                mutation.refusals.append(refusal)
        return mutation


def load_chain(source: Source, data: bytes | None = None) -> Chain:
    config = source.load(data)
    try:
        return Chain(config)
    except BadInput as error:
        raise BadInput(f"{source.name}: {error}") from None
