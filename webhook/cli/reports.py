"""The options that the commands which report on a cluster share."""

from webhook.cli import options


def add_report_options(parser: options.Parser) -> None:
    parser.add_argument("-o", "--output", default="text", help="What to print.", **options.one_of("text", "json"))
    parser.add_argument("--all", dest="show_all", action="store_true", help="Do not shorten long lists.")
    help_text = "Read node claims only from this namespace. Default: from all."
    options.add_option(parser, "--berth-namespace", help_text, dest="claims_namespace", metavar="NAMESPACE")
    options.add_cluster_options(parser)
    options.add_config_options(parser)
