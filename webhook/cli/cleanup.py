"""List what Berth has written in the cluster, or remove it. With Berth uninstalled that is all of it, and with the
emergency switch on, only what makes pods wait. Otherwise it refuses, and exits with 1."""

from webhook.cleanup.installation import State, read_installation
from webhook.cleanup.report import show_cleanup
from webhook.cleanup.run import Cleanup
from webhook.cli import options
from webhook.cli.cluster import open_cluster
from webhook.cli.session import add_common_options
from webhook.files.documents import to_json
from webhook.inspection.cluster import LiveCluster
from webhook.inspection.page import Page
from webhook.terminal import complain, write


def add_arguments(parser: options.Parser) -> None:
    parser.add_argument("--apply", action="store_true", help="Remove it.")
    help_text = (
        "While Berth is installed, even if it is switched off, do nothing and exit with 0. For the chart's hook."
    )
    parser.add_argument("--only-if-uninstalled", action="store_true", help=help_text)
    add_common_options(parser)
    options.add_kubeconfig_options(parser)


def run(
    apply: bool,
    only_if_uninstalled: bool,
    berth_namespace: str | None,
    output: str,
    show_all: bool,
    kubeconfig: str | None,
    context: str | None,
) -> int:
    with open_cluster(kubeconfig, context, []) as cluster:
        assert isinstance(cluster, LiveCluster)
        cluster.check_it_is_up()
        installation = cluster.wait(read_installation(cluster.api, berth_namespace))
        if only_if_uninstalled and installation.state is State.SWITCHED_OFF:
            installation = installation._replace(state=State.INSTALLED)
        result = cluster.wait(Cleanup(cluster.api, installation, complain).run(apply))
    if output == "json":
        write(to_json(result | cluster.identity))
    else:
        page = Page(show_all)
        page.line(f"Cluster: {cluster.title}", "dim")
        show_cleanup(page, result)
    return 2 if result["failed"] else int(installation.state is State.INSTALLED and not only_if_uninstalled)
