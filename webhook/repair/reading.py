"""Reads what a repair needs to know of the cluster."""

from webhook.apiserver import kinds
from webhook.inspection.cluster_report import ClusterReport
from webhook.inspection.session import Session
from webhook.planning.model import ClusterModel
from webhook.repair.violations import excess


def read_for_repair(session: Session) -> ClusterModel:
    """Each call reads the cluster anew."""
    session.report = ClusterReport(session.config, for_repair=True)
    session.cluster.forget_listings()
    session.read(budgets=True)
    model = session.report.model
    if any(map(excess, model.nodes.values())):
        session.cluster.read_optional(session.report, kinds.QUOTA, "ResourceQuotas")
        session.read_owners(pod for node in model.nodes.values() for pod in node.pods.values() if pod.demand)
    return model
